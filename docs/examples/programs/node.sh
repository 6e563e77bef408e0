faultfs run "$@" --setup 'echo [] > todo.json' --read 'cat todo.json' --workload "node -e '
    const fs = require(\"fs/promises\");
    fs.writeFile(\"todo.tmp\", JSON.stringify([\"milk\"]))
        .then(() => fs.rename(\"todo.tmp\", \"todo.json\"))
        .then(() => console.log(\"saved\"))'"

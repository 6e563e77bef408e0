// The Copy buttons, links into closed findings, and printing.

// A report that was downloaded or moved has its cases beside it, not where the run wrote them.
function followMovedFolder(command) {
  const path = decodeURIComponent(new URL(command.dataset.case, location.href).pathname);
  const quoted = /^[\w@%+=:,./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  command.textContent = `faultfs replay ${quoted}`;
}

async function copy(command, button) {
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: press Ctrl+C";
  }
}

// Paths with a drive letter, or with escapes other than a space's, keep the run's own command.
const isPlainFile = location.protocol === "file:" && !/^\/\w:|%(?!20)/.test(location.pathname);
for (const replay of document.querySelectorAll(".replay")) {
  const [command, button] = replay.children;
  if (isPlainFile) followMovedFolder(command);
  button.hidden = false;
  button.onclick = () => copy(command, button);
  button.onblur = () => (button.textContent = "Copy");
}

function open(details) {
  details.open = true;
  // The browser's own event comes too late for a picture that is about to be printed.
  details.dispatchEvent(new Event("toggle"));
}

function showLinkedFinding() {
  const finding = document.querySelector(".finding:target");
  if (finding) open(finding);
}
window.addEventListener("hashchange", showLinkedFinding);
showLinkedFinding();

let openedForPrint = [];
window.addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  openedForPrint.forEach(open);
});
window.addEventListener("afterprint", () => openedForPrint.forEach((details) => (details.open = false)));

"use strict";

// Copy buttons, and where boxes are scrolled to. The pages are whole without any script.

function addCopyButton(block) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  const box = Object.assign(document.createElement("div"), { className: "copyable" });
  button.ariaLive = "polite";
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(block); // A page served over plain HTTP has no clipboard.
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  });
  block.replaceWith(box);
  box.append(block, button);
}

// A traceback's last line says the most.
function showEnds(parent) {
  for (const block of parent.querySelectorAll("pre.at-end")) block.scrollTop = block.scrollHeight;
}

document.querySelectorAll("pre.command").forEach(addCopyButton);
showEnds(document);
document.addEventListener("toggle", (event) => showEnds(event.target), true);
for (const nights of document.querySelectorAll(".nights")) nights.scrollLeft = nights.scrollWidth;

// Keyboard shortcuts: 1 to 7 open a page, j and k focus the next and previous row, and / focuses the filter.

export function bindKeyboardShortcuts(links) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, select, textarea")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const rows = [...document.querySelectorAll("main .row-link")];
    const index = rows.indexOf(document.activeElement);
    const targets = { j: rows[index + 1], k: rows[index - 1], "/": document.querySelector(".filters input") };
    if (/^[1-7]$/.test(event.key)) links[event.key - 1].click();
    else if (Object.hasOwn(targets, event.key)) targets[event.key]?.focus();
    else return;
    event.preventDefault();
  });
}

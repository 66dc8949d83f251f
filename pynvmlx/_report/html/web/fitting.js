// Fits a table to the width that it has, so that no figure is cut or scrolled out of sight.

/** First the bars and the spacing go. Then each row folds, with its name above its figures. @param {HTMLElement} room */
export function fit(room) {
  const table = room.querySelector("table");
  if (!table?.tHead || !room.clientWidth) return;
  const { scrollTop } = room;
  const overflows = () => room.scrollWidth > room.clientWidth;
  table.className = "";
  if (overflows()) table.classList.add("tight");
  if (overflows()) {
    const figures = [...table.tHead.rows[0].cells].slice(0, -1);
    const widths = figures.map((cell) => Math.ceil(cell.getBoundingClientRect().width));
    // On several lines the figures need columns of one width, to stand under their headers.
    const columns =
      widths.reduce((a, b) => a + b, 0) <= room.clientWidth
        ? widths.map((width) => `minmax(0, ${width}fr)`).join(" ")
        : `repeat(auto-fill, minmax(${Math.max(...widths)}px, 1fr))`;
    table.style.setProperty("--columns", columns);
    table.classList.add("folded");
  }
  room.scrollTop = scrollTop;
}

/** @param {HTMLElement} room */
export function keepFitted(room) {
  // The border box stays as it is when fitting adds or removes a scroll bar.
  new ResizeObserver(() => fit(room)).observe(room, { box: "border-box" });
}

// Draws ranks against steps. Ranks that must share a row of pixels show the worst of them.

import { FINISHED, STOPPED } from "./delays.js";
import { make } from "./dom.js";
import { number } from "./formatting.js";
import { Job } from "./job.js";

/** A delay of this share of a step has the full colour. */
export const FULL_SHARE = 0.25;
const [LEFT_PX, TOP_PX, END_PX, GAP_PX] = [84, 24, 44, 10];
const [MIN_ROW_PX, MAX_ROW_PX, LABEL_PX, TICK_PX] = [4, 48, 18, 70];

/** The smallest of 1, 2, 5, 10 and so on that is at least this. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** A cell is a row and a column. The column after the last step is the rank's end. */
export class Heatmap {
  /** The delay of each cell, as a share of a step. @type {Numbers} */
  shares = new Float64Array();
  /** @type {number[] | null} */
  cursor = null;
  #ranksInBand = 1;
  #bandPx = 1;
  #columnPx = 1;
  #endX = 1;

  /** @param {Job} job @param {Ranks} ranks @param {number[]} levels of the ranks' ends */
  constructor(job, ranks, levels) {
    this.job = job;
    this.ranks = ranks;
    this.levels = levels;
    this.canvas = make("canvas", "");
    this.element = make("div", "heatmap", this.canvas);
    new ResizeObserver(() => this.paint()).observe(this.element);
  }

  /** @param {number} row @param {number} column */
  #severity(row, column) {
    const { columns } = this.ranks;
    if (column === columns) return this.levels[row];
    return this.shares[row * columns + column] || 0;
  }

  /** @param {number} band @param {number} column */
  #worstRow(band, column) {
    let worst = band * this.#ranksInBand;
    const end = Math.min(worst + this.#ranksInBand, this.levels.length);
    for (let row = worst + 1; row < end; row++)
      if (this.#severity(row, column) > this.#severity(worst, column)) worst = row;
    return worst;
  }

  /** @param {number} band @param {number} column @returns {[number, number, number, number]} */
  #box(band, column) {
    const y = TOP_PX + band * this.#bandPx;
    if (column === this.ranks.columns) return [this.#endX, y, END_PX, this.#bandPx];
    const [x, next] = [column, column + 1].map((at) => Math.round(LEFT_PX + at * this.#columnPx));
    return [x, y, next - x, this.#bandPx];
  }

  /** The cell under the pointer, or null. @param {MouseEvent} event */
  cellAt({ offsetX: x, offsetY: y }) {
    const { columns } = this.ranks;
    const band = Math.floor((y - TOP_PX) / this.#bandPx);
    const column = Math.min(Math.floor((x - LEFT_PX) / this.#columnPx), columns);
    const isInside = band >= 0 && band * this.#ranksInBand < this.levels.length && column >= 0;
    return isInside ? [this.#worstRow(band, column), column] : null;
  }

  paint() {
    const { clientWidth: width, clientHeight: height } = this.element;
    const context = this.canvas.getContext("2d");
    if (!height || !context) return;
    const [rows, { columns }, room] = [this.levels.length, this.ranks, height - TOP_PX - GAP_PX];
    this.#ranksInBand = Math.ceil(rows / Math.max(Math.floor(room / MIN_ROW_PX), 1));
    const bands = Math.ceil(rows / this.#ranksInBand);
    this.#bandPx = Math.min(Math.floor(room / bands), MAX_ROW_PX);
    this.#endX = columns ? width - END_PX - GAP_PX : LEFT_PX;
    this.#columnPx = Math.max(this.#endX - GAP_PX - LEFT_PX, 1) / Math.max(columns, 1);
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(this.canvas);
    const [plain, delayed, stopped, waiting, minor, text] = [
      "band",
      "accent",
      "failure",
      "waiting",
      "minor",
      "text",
    ].map((name) => style.getPropertyValue(`--${name}`));

    const [gapX, gapY] = [this.#columnPx, this.#bandPx].map((px) => Number(px >= 8));
    for (let band = 0; band < bands; band++) {
      // A thin row's end is easy to miss, so the whole row is tinted.
      const isTinted = !gapY && this.levels[this.#worstRow(band, columns)] === STOPPED;
      for (let column = 0; column <= columns; column++) {
        const [x, y, across, down] = this.#box(band, column);
        /** @param {string} colour @param {number} alpha */
        const fill = (colour, alpha) => {
          Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
          context.fillRect(x, y, across - gapX, down - gapY);
        };
        const severity = this.#severity(this.#worstRow(band, column), column);
        fill(plain, 1);
        if (isTinted) fill(stopped, 0.4);
        if (column === columns)
          fill(severity === STOPPED ? stopped : waiting, Number(severity !== FINISHED));
        else if (severity === Infinity) fill(stopped, 1);
        else if (severity > 0) fill(delayed, Math.min(severity / FULL_SHARE, 1));
      }
    }
    Object.assign(context, { globalAlpha: 1, fillStyle: minor, strokeStyle: text, lineWidth: 2 });
    context.font = `12px ${style.fontFamily}`;
    this.#label(context);
    if (!this.cursor) return;
    const [x, y, across, down] = this.#box(
      Math.floor(this.cursor[0] / this.#ranksInBand),
      this.cursor[1],
    );
    context.strokeRect(x - 1, y - 1, across + 2 - gapX, down + 2 - gapY);
  }

  /** @param {CanvasRenderingContext2D} context */
  #label(context) {
    const { columns, width, processes } = this.ranks;
    const rowPx = this.#bandPx / this.#ranksInBand;
    Object.assign(context, { textAlign: "right", textBaseline: "middle" });
    context.fillText("Step", LEFT_PX - GAP_PX, TOP_PX / 2);
    for (let row = 0; row < processes.length; row += roundStep(LABEL_PX / rowPx)) {
      const y = TOP_PX + (row + 0.5) * rowPx + 2;
      context.fillText(this.job.processName(processes[row]), LEFT_PX - GAP_PX, y, LEFT_PX - GAP_PX);
    }
    context.textAlign = "center";
    context.fillText("End", this.#endX + END_PX / 2, TOP_PX / 2);
    const stepPx = this.#columnPx / width;
    const apart = roundStep(TICK_PX / stepPx);
    for (let step = apart; step <= columns * width; step += apart) {
      const x = LEFT_PX + (step - 0.5) * stepPx;
      if (x < this.#endX - GAP_PX) context.fillText(number(step), x, TOP_PX / 2);
    }
  }
}

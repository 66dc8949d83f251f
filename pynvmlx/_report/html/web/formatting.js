// Formats numbers in the same way as _base/formatting.py.

export const MISSING = "n/a";

/** A half goes to the even digit, as in Python. @param {number} value @param {number} places */
function fixed(value, places) {
  const exact = value.toFixed(places + 30);
  const isTieDown = /[02468]\.?50{29}$/.test(exact);
  const text = isTieDown ? exact.slice(0, -30).replace(/\.$/, "") : value.toFixed(places);
  return text.replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

/** @param {number | null | undefined} value @returns {value is number} */
export function isKnown(value) {
  return typeof value === "number" && value >= 0;
}

/** @param {string[]} units @returns {(value: number | null) => string} */
function scaled(units, step = 1000) {
  return (given) => {
    if (!isKnown(given)) return MISSING;
    let value = given;
    let power = 0;
    for (; value >= 999.5 && power + 1 < units.length; power++) value /= step;
    const isWhole = value >= 99.95 || (power === 0 && Number.isInteger(value));
    return `${fixed(value, isWhole ? 0 : value >= 9.995 ? 1 : 2)} ${units[power]}`;
  };
}

export const duration = scaled(["ns", "µs", "ms", "s"]);
export const size = scaled(["B", "KiB", "MiB", "GiB", "TiB", "PiB"], 1024);
export const rate = scaled(["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
export const energy = scaled(["J", "kJ", "MJ", "GJ"]);

/** @param {number | null} value */
export function percent(value) {
  if (!isKnown(value)) return MISSING;
  if (value > 0 && value < 0.05) return "<0.1%";
  return value >= 99.95 && value <= 100 ? "100%" : `${fixed(value, 1)}%`;
}

/** @param {number | null} value */
export function number(value) {
  return isKnown(value) ? fixed(value, 0) : MISSING;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun, plural = `${noun}s`) {
  return `${number(count)} ${count === 1 ? noun : plural}`;
}

/** @param {number | null} value @param {string} unit */
export function reading(value, unit) {
  if (value === null || Number.isNaN(value)) return MISSING;
  const format = { "%": percent, B: size, "B/s": rate, J: energy }[unit];
  if (format && value >= 0) return format(value);
  return unit ? `${number(value)} ${unit}` : String(Number(value.toPrecision(5)));
}

/** A time in seconds, with the digits that tell steps of that size apart. @param {number} ns @param {number} step */
export function moment(ns, step) {
  const places = Math.min(Math.max(9 - Math.floor(Math.log10(step) + 1e-9), 0), 9);
  const [whole, fraction] = (Math.abs(ns) / 1e9).toFixed(places).split(".");
  const groups = fraction ? `.${fraction.replace(/(\d{3})(?=\d)/g, "$1\u202f")}` : "";
  return `${ns < 0 ? "−" : ""}${whole}${groups} s`;
}

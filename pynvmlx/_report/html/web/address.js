// The whole view, kept in the address as `#tables?table=copies&sort=-count`. The views read their
// settings from here, so a reload, a link and the Back button all take the path that a click does.

/** Browsers refuse a page that rewrites its address much more often than this. */
const PAUSE_MS = 350;

export class Address {
  view = "";
  #settings = new URLSearchParams();
  #isPaused = false;
  #isStale = false;

  read() {
    const [, view, query] = /^#?([^?]*)(.*)$/.exec(location.hash) ?? [];
    this.view = view;
    this.#settings = new URLSearchParams(query);
    this.#isStale = false;
  }

  /** @param {string} key */
  get(key) {
    return this.#settings.get(key) ?? "";
  }

  /** @param {string} key */
  list(key) {
    return this.#settings.getAll(key);
  }

  /** Parses exactly `count` comma-separated numbers, or returns null. @param {string} key @param {number} count */
  numbers(key, count) {
    const numbers = this.get(key).split(",").map(Number.parseFloat);
    return numbers.length === count && numbers.every(Number.isFinite) ? numbers : null;
  }

  /** An empty text or list removes a setting. @param {Settings} changes */
  set(changes) {
    this.#change(changes);
    this.#isStale = true;
    if (this.#isPaused) return;
    this.#flush();
    this.#isPaused = true;
    setTimeout(() => {
      this.#isPaused = false;
      if (this.#isStale) this.set({});
    }, PAUSE_MS);
  }

  /** Goes to a view, as a new step in the browser's history. @param {string} view @param {Settings} changes */
  push(view, changes) {
    this.#flush();
    this.view = view;
    this.#change(changes);
    if (this.#whole() !== location.href) history.pushState(null, "", this.#whole());
  }

  /** @param {Settings} changes */
  #change(changes) {
    for (const [key, value] of Object.entries(changes)) {
      this.#settings.delete(key);
      for (const each of value ? [value].flat() : []) this.#settings.append(key, each);
    }
  }

  #whole() {
    this.#settings.sort();
    const query = this.#settings.toString().replaceAll("%2C", ",");
    return `${location.href.split("#")[0]}#${this.view}${query && "?"}${query}`;
  }

  #flush() {
    if (this.#isStale) history.replaceState(null, "", this.#whole());
    this.#isStale = false;
  }
}

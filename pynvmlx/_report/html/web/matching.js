// Matches typed or pasted text against names, for every search box.

/** Copying adds and drops spaces, and C++ names have them in several styles. @param {string} text */
const plain = (text) => text.replace(/\s+/g, "").toLowerCase();

/** Whether any of the texts contains it, or null if it is blank. @param {string} typed */
export function matcher(typed) {
  const wanted = plain(typed);
  /** @param {(string | null | undefined)[]} texts */
  const matches = (...texts) => texts.some((text) => text && plain(text).includes(wanted));
  return wanted ? matches : null;
}

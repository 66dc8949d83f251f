// Reads what packing.py wrote.

/** @param {string} text */
function fromBase64(text) {
  const built = /** @type {{fromBase64?: (text: string) => Uint8Array<ArrayBuffer>}} */ (
    Uint8Array
  );
  if (built.fromBase64) return built.fromBase64(text);
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return bytes;
}

/** @param {Uint8Array} planes @param {number} width @param {number} length */
function wholeNumbers(planes, width, length) {
  const values = new Float64Array(length);
  // The lowest bit is the sign, and the others are flipped if it is set.
  for (let plane = width - 1; plane > 0; plane--) {
    const bytes = planes.subarray(plane * length);
    for (let i = 0; i < length; i++) values[i] = values[i] * 256 + bytes[i];
  }
  for (let i = 0; width > 0 && i < length; i++) {
    const size = values[i] * 128 + (planes[i] >> 1);
    values[i] = planes[i] & 1 ? -size - 1 : size;
  }
  return values;
}

/** @param {Uint8Array} planes @param {number} width @param {number} length */
function floats(planes, width, length) {
  const bytes = new Uint8Array(width * length);
  for (let plane = 0; plane < width; plane++) {
    for (let i = 0; i < length; i++) bytes[i * width + plane] = planes[plane * length + i];
  }
  return new Float32Array(bytes.buffer);
}

/** @param {string} text @returns {Promise<Data>} */
export async function unpack(text) {
  const stream = new Blob([fromBase64(text)]).stream();
  const buffer = await new Response(
    stream.pipeThrough(new DecompressionStream("deflate")),
  ).arrayBuffer();
  let next = 4 + new DataView(buffer).getUint32(0, true);
  const json = new TextDecoder().decode(new Uint8Array(buffer, 4, next - 4));
  return JSON.parse(json, (_, value) => {
    if (!value?.$array) return value;
    const planes = new Uint8Array(buffer, next, value.width * value.length);
    next += planes.length;
    return (value.$array === "float" ? floats : wholeNumbers)(planes, value.width, value.length);
  });
}

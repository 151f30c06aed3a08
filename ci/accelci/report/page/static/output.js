// A program's output, with its colours. Every other escape is dropped, and control characters are spelled out.

import { h } from "./dom.js";

// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's escapes are what it looks for
const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([B0])/g;
const HIDDEN = /(?![\t\n])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const PLAIN = { colour: null, bold: false };

function visible(text) {
  return text.replace(HIDDEN, (hidden) => {
    const code = hidden.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

// Any colour becomes the nearest of eight, which the theme keeps legible.
function nearest(red, green, blue) {
  const strong = (part) => (part > Math.max(red, green, blue) * 0.6 ? 1 : 0);
  return strong(red) + 2 * strong(green) + 4 * strong(blue);
}

function fromPalette(number) {
  if (number < 16) return number % 8;
  const cube = number - 16;
  return cube < 216 ? nearest(Math.floor(cube / 36), Math.floor(cube / 6) % 6, cube % 6) : 7;
}

function restyled(style, parameters) {
  const codes = parameters.split(/[;:]/).map(Number);
  let { colour, bold } = style;
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) ({ colour, bold } = PLAIN);
    else if (code === 1 || code === 22) bold = code === 1;
    else if (code === 39) colour = null;
    else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) colour = code % 10;
    else if (code === 38 || code === 48) {
      const chosen = codes.shift() === 5 ? fromPalette(codes.shift()) : nearest(...codes.splice(0, 3));
      if (code === 38) colour = chosen;
    }
  }
  return { colour, bold };
}

function styled(text, { colour, bold }) {
  if (colour === null && !bold) return visible(text);
  return h(`${bold ? "b" : "span"}.ansi-${colour}`, visible(text));
}

function coloured(text) {
  const pieces = [];
  let [style, from] = [PLAIN, 0];
  for (const found of text.matchAll(ESCAPE)) {
    pieces.push(styled(text.slice(from, found.index), style));
    if (found[2] === "m") style = restyled(style, found[1]);
    from = found.index + found[0].length;
  }
  return [...pieces, styled(text.slice(from), style)];
}

// pytest marks the line that failed with `>`, and the error with `E`.
function highlighted(text) {
  return text.split(/^((?:E {2}|> {3}).*)$/m).map((piece, at) => {
    if (at % 2 === 0) return visible(piece);
    return h(piece.startsWith("E") ? "span.ansi-1" : "b", visible(piece));
  });
}

export function output(text) {
  const lines = text.replace(/\r\n?/g, "\n");
  return h("pre.output", { tabindex: 0 }, lines.includes("\x1b") ? coloured(lines) : highlighted(lines));
}

export function plainText(text) {
  return visible(text.replace(ESCAPE, "").replace(/\r\n?/g, "\n"));
}

// The reader's language and theme, and figures put into words.

import { CHINESE } from "./chinese.js";
import { ENGLISH } from "./english.js";

// A page in a sandbox or a private window may have no storage.
function remembered(key) {
  try {
    return localStorage.getItem(`accelci.${key}`);
  } catch {
    return null;
  }
}

export function choose(key, value) {
  preferences[key] = value;
  try {
    localStorage.setItem(`accelci.${key}`, value);
  } catch {
    // It then holds until the page is closed.
  }
}

function preferredLanguage() {
  const known = [remembered("language"), ...navigator.languages].find((tag) => /^(en|zh)\b/.test(tag));
  return known?.slice(0, 2) ?? "en";
}

export const preferences = {
  language: preferredLanguage(),
  theme: remembered("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"),
};

const FIGURES = new Intl.NumberFormat("en");

export function figure(count) {
  return FIGURES.format(count);
}

/** A phrase, with its `{0}`, `{1}` filled in. `{0|test|tests}` chooses by the number. */
export function t(key, ...values) {
  const phrase = (preferences.language === "zh" ? CHINESE : ENGLISH)[key];
  return phrase.replace(/\{(\d)(?:\|([^|}]*)\|([^}]*))?\}/g, (_, place, one, many) => {
    const value = values[place];
    if (many !== undefined) return value === 1 ? one : many;
    return typeof value === "number" ? figure(value) : value;
  });
}

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(1))}s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const padded = (number) => String(number).padStart(2, "0");
  return minutes < 60
    ? `${minutes}m ${padded(seconds % 60)}s`
    : `${Math.floor(minutes / 60)}h ${padded(minutes % 60)}m`;
}

export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

export function moment(ms) {
  const date = new Date(ms);
  if (Number.isNaN(date.getTime())) return "";
  return date.toLocaleString(preferences.language === "zh" ? "zh-CN" : "en-GB", {
    dateStyle: "medium",
    timeStyle: "short",
  });
}

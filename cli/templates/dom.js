// What every script of the page uses. Text only ever becomes text nodes.
"use strict";
const byId = (id) => document.getElementById(id);

// Ids and paths are exact in the data, so their control characters are cleared where they are shown.
const plain = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, " ");

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.map((child) => (typeof child === "string" ? plain(child) : child)));
  return made;
}

// A message, with what it quotes in backticks as code.
const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", "", part) : plain(part)));

// Calls `act` for each event of `type` in an element that matches `selector`, also in one that comes later.
function on(type, selector, act) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (!target) return;
    if (type === "submit") event.preventDefault();
    act(target, event);
  });
}

// After paging, shows the list from its start, with the focus on the upper pager's button called `label`.
function showStart(list, label) {
  const buttons = [...list.querySelectorAll(".pager button:enabled")];
  (buttons.find((button) => button.textContent === label) ?? buttons[0])?.focus({ preventScroll: true });
  list.closest("section").scrollIntoView();
}

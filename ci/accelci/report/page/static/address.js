// What is shown lives in the address, so that a link shows the same.

export function address() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function linkTo(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

export function linkToTest(test) {
  return linkTo({ ...address(), test: (test.cause ?? test).name, in: test.cell.name });
}

/** Changes the address in place: each letter of a search is no step for the back button. */
export function amend(changes) {
  location.replace(linkTo({ ...address(), ...changes }));
}

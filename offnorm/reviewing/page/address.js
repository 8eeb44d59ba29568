// What the user is looking at, kept in the address as #SCREEN/KEY?verdict=bad&folder=…, so that a reload keeps it.

export const SCREENS = ["review", "threshold", "learn"];
const SETTINGS = { verdict: "todo", product: "", folder: "", rate: "", check: "" };

export const place = { screen: "review", key: "", ...SETTINGS };

/** A link within the page names only what it changes. */
export function read(url) {
  const [path, query] = new URL(url).hash.slice(1).split("?");
  const [screen, key] = path.split("/");
  place.screen = SCREENS.includes(screen) ? screen : "review";
  if (key || query) place.key = key ?? "";
  if (query) {
    const given = new URLSearchParams(query);
    for (const [name, usual] of Object.entries(SETTINGS)) place[name] = given.get(name) ?? usual;
  }
}

export function write(changes = {}) {
  Object.assign(place, changes);
  const query = new URLSearchParams(Object.keys(SETTINGS).filter((name) => place[name]).map((name) => [name, place[name]]));
  const hash = `#${place.screen}${place.key && `/${place.key}`}?${query}`;
  if (hash === location.hash) return;
  try {
    history.replaceState(null, "", hash);
  } catch {
    // Safari refuses so many changes as a held arrow key makes. The next one catches up.
  }
}

// What the user is looking at, kept in the address as #SCREEN/KEY?verdict=bad&folder=…, so that a reload keeps it.

export const SCREENS = ["review", "threshold", "learn"];
// On a slide: the pixel at the centre, and the screen's pixels for each of the slide's.
export const NO_SPOT = { x: "", y: "", scale: "" };
const SETTINGS = { verdict: "todo", product: "", folder: "", rate: "", check: "", ...NO_SPOT };

export const place = { screen: "review", key: "", ...SETTINGS };

/** A link within the page names only what it changes. */
export function read(url) {
  const [path, query] = new URL(url).hash.slice(1).split("?");
  const [screen, key] = path.split("/");
  place.screen = SCREENS.includes(screen) ? screen : "review";
  if (key || query) Object.assign(place, NO_SPOT, { key: key ?? "" });
  if (query) {
    const given = new URLSearchParams(query);
    for (const [name, usual] of Object.entries(SETTINGS)) place[name] = given.get(name) ?? usual;
  }
}

export function write(changes = {}) {
  Object.assign(place, "key" in changes && changes.key !== place.key ? NO_SPOT : null, changes);
  const query = new URLSearchParams(Object.keys(SETTINGS).filter((name) => place[name]).map((name) => [name, place[name]]));
  const hash = `#${place.screen}${place.key && `/${place.key}`}?${query}`;
  if (hash === location.hash) return;
  try {
    history.replaceState(null, "", hash);
  } catch {
    // Safari refuses so many changes as a held arrow key makes. The next one catches up.
  }
}

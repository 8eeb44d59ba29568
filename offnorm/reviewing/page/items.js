// All that is needed to show an item of the queue, fetched ahead of its turn.

import { get, picture } from "./api.js";
import { Pyramid } from "./tiles.js";
import { shapeOf } from "./viewer.js";

const KEPT = 10;
const NO_HEAT = "#6e76805a"; // as the server's tiles have it where nothing was scored
const items = new Map();
const overviews = new Map();

/** Gives the server's facts, with `scene` and `outlines`; and for an image, `heat()` and `similarScene`. */
export const load = (key) => cached(items, key, fetchItem);

/** For when a slide's regions have changed. */
export const forgetFacts = () => items.clear();

export function forgetAll() {
  items.clear();
  overviews.clear();
}

function cached(cache, key, fetch) {
  const value = cache.get(key) ?? fetch(key);
  cache.delete(key); // so that it becomes the newest
  cache.set(key, value);
  if (cache.size > KEPT) cache.delete(cache.keys().next().value);
  value.catch(() => cache.delete(key));
  return value;
}

async function fetchItem(key) {
  const facts = await get(`items/${key}`);
  if (facts.type === "region") return { ...(await load(facts.slide)), ...facts };
  return { ...facts, ...(await (facts.type === "slide" ? ofSlide : ofImage)(key, facts)) };
}

async function ofImage(key, { size, similar, outline }) {
  const [own, other] = await Promise.all([
    picture(`items/${key}/picture`),
    similar && picture(`items/${similar.key}/picture`).catch(() => null),
  ]);
  let heat;
  return {
    scene: { key, size, picture: own },
    similarScene: other && { size: similar.size, picture: other },
    outlines: [shapeOf(outline)],
    // Its address is new each time, or the browser would show an earlier model's map.
    heat: () => (heat ??= picture(`items/${key}/heat?${Date.now()}`)),
  };
}

async function ofSlide(key, { size, result, overview_zoom, tiles, heat_tiles, unscored, regions }) {
  const overview = await cached(overviews, key, () => picture(`items/${key}/picture`));
  const scene = {
    key,
    size,
    picture: overview,
    extent: [overview.naturalWidth * overview_zoom, overview.naturalHeight * overview_zoom],
    tiles: new Pyramid((place) => `items/${key}/tiles/${place}`, size, tiles),
    unscored: unscored.outline && shapeOf(unscored.outline),
  };
  return {
    slide: key,
    scene,
    outlines: regions.map((one) => ({ key: one.key, ...shapeOf(one.outline) })),
    heatTiles: new Pyramid((place) => `items/${key}/heat/${place}?${result}`, size, heat_tiles, NO_HEAT),
  };
}

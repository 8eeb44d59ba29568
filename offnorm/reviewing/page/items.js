// All that is needed to show an item of the queue, fetched ahead of its turn.

import { get, picture } from "./api.js";
import { Tiles } from "./tiles.js";
import { shapeOf } from "./viewer.js";

const KEPT = 10;
const loading = new Map();

/** Gives the server's facts, with `scene`, `outlines`, `heat()` and, for an image, `similarScene`. */
export function load(key) {
  const item = loading.get(key) ?? fetchItem(key);
  loading.delete(key); // so that it becomes the newest
  loading.set(key, item);
  if (loading.size > KEPT) loading.delete(loading.keys().next().value);
  item.catch(() => loading.delete(key));
  return item;
}

export const forgetAll = () => loading.clear();

async function fetchItem(key) {
  const facts = await get(`items/${key}`);
  if (facts.type === "region") return { ...(await load(facts.slide)), ...facts };
  const { size, similar } = facts;
  const [own, other] = await Promise.all([
    picture(`items/${key}/picture`),
    similar && picture(`items/${similar.key}/picture`).catch(() => null),
  ]);
  let heat;
  return {
    slide: facts.type === "slide" ? key : null,
    ...facts,
    scene: { key, size, picture: own, tiles: facts.tiles && new Tiles(key, size, facts.tiles) },
    similarScene: other && { size: similar.size, picture: other },
    outlines: (facts.regions ?? [{ outline: facts.outline }]).map((one) => ({ key: one.key, ...shapeOf(one.outline) })),
    // Its address is new each time, or the browser would show an earlier model's map.
    heat: () => (heat ??= picture(`items/${key}/heat?${Date.now()}`)),
  };
}

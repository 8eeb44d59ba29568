// Calls to the server, and the one line in which everything that changes the review waits its turn.

import { $, tell } from "./dom.js";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if there was no answer
  }
}

export async function call(method, path, body) {
  const content = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  // Under the page's own policy, some browsers would hide the origin that the server checks.
  const response = await fetch(`api/${path}`, { method, referrerPolicy: "strict-origin", ...content }).catch(() => {
    throw new Refusal("That was not done, as the review did not answer. Try again once it runs.", 0);
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw new Refusal(answer?.detail ?? "Something went wrong. See offnorm.log in the review folder.", response.status);
}

export const get = (path) => call("GET", path);

/** A picture that is ready to draw. */
export async function picture(path) {
  const image = Object.assign(new Image(), { src: `api/${path}` });
  const hasLoaded = await new Promise((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
  });
  if (hasLoaded) return image;
  await get(path); // throws the server's reason
  throw new Refusal("The browser cannot show this picture. Skip it.", 415);
}

let last = Promise.resolve();
let failures = 0;

/** Runs `work` after all earlier work. The promise rejects if it fails. */
export function inTurn(work) {
  const result = last.then(work);
  last = result.catch(() => {});
  return result;
}

/** For what the user asks. If it fails, keys that were pressed meanwhile are dropped: they meant other images. */
export function act(work) {
  const failuresBefore = failures;
  return inTurn(async () => {
    if (failures !== failuresBefore) return;
    tell($("#error"), "");
    try {
      await work();
    } catch (error) {
      failures += 1;
      tell($("#error"), error.message);
    }
  });
}

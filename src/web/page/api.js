// The server's routes; docs/web.md describes them.

const token = new URLSearchParams(location.search).get("token");

/** The server ends a search when a newer one of the same series arrives. */
const series = crypto.getRandomValues(new Uint32Array(2)).join("-");
const REPLACED = 409;

/** An error from the server, with the options that it is about. */
export class Refusal extends Error {
  constructor(message, options = []) {
    super(message);
    this.options = options;
  }
}

async function call(route, query, request) {
  let response;
  let answer;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(query)}`,
      { ...request, headers: { Authorization: `Bearer ${token}` } });
    answer = await response.json();
  } catch (error) {
    throw new Refusal("the server does not answer; is `planner serve` still running?");
  }
  if (response.status === REPLACED && request.signal?.aborted === false) {
    // It is still wanted, so an older request overtook it on the way.
    return call(route, query, request);
  }
  if (!response.ok) {
    throw new Refusal(answer.error, answer.options);
  }
  return answer;
}

export const get = (route) => call(route, {}, {});

export const post = (route, options, signal) =>
  call(route, { series: `${route}-${series}` }, { method: "POST", body: JSON.stringify(options), signal });

export const upload = (route, query, body) => call(route, query, { method: "POST", body });

// The address ends in "#view?name=value&...", which holds a view's settings and never reaches the server.

export function readAddress() {
  const [view, ...query] = location.hash.slice(1).split("?");
  const settings = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { view, settings: query.length > 0 ? settings : null };
}

export const linkTo = (view, settings) => `#${view}?${new URLSearchParams(settings)}`;

export function writeAddress(view, settings) {
  try {
    history.replaceState(null, "", linkTo(view, settings));
  } catch (error) {
    // Browsers limit how often the address changes. The next change catches up.
  }
}

// The page's base is relative to its first URL, and must not follow the view as it changes.
document.querySelector("base")?.setAttribute("href", document.baseURI);

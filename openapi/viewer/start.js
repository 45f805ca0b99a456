// URLs are relative to the page, so that it works behind a proxy that adds a prefix of its own.
const here = (path) => new URL(path, location.href).href;

async function start() {
  const response = await fetch(here("openapi.json"));
  const spec = await response.json();
  if (!response.ok) throw new Error(spec.detail);
  SwaggerUIBundle({
    spec: { ...spec, servers: [{ url: here(".").slice(0, -1) }] },
    dom_id: "#viewer",
    deepLinking: true,
    defaultModelsExpandDepth: 0,
    displayRequestDuration: true,
    oauth2RedirectUrl: here("docs/oauth2-redirect.html"),
    validatorUrl: null,
  });
}

start().catch((error) => {
  document.querySelector("#viewer").textContent = `The document could not be loaded: ${error.message}`;
});

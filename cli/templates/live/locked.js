// Takes the token out of the address, keeps it for this tab only, and fetches the page with it.
(() => {
  "use strict";
  const [form, why] = [document.querySelector("form"), document.getElementById("why")];

  async function unlock(token) {
    if (!token) return;
    sessionStorage.setItem("token", token);
    form.hidden = true;
    why.textContent = "Planning…";
    try {
      const response = await fetch("/", { headers: { authorization: `Bearer ${token}` } }).catch(() => {
        throw new Error("retain is not answering. Start it again, and open the link that it prints.");
      });
      if (response.status === 401) throw new Error("That token is not this server's. Open the link that it printed last.");
      // A policy with a mistake has a page too.
      if (!response.headers.get("content-type").startsWith("text/html")) throw new Error((await response.json()).error.message);
      const page = await response.text();
      document.open();
      document.write(page);
      document.close();
    } catch (error) {
      why.textContent = error.message;
      form.hidden = false;
    }
  }

  function start() {
    const linked = new URLSearchParams(location.hash.slice(1)).get("token");
    if (linked !== null) history.replaceState(null, "", "/");
    unlock(linked ?? sessionStorage.getItem("token"));
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // No token has other characters, and a header cannot.
    unlock(form.elements[0].value.trim().replace(/[^!-~]/g, "?"));
  });
  addEventListener("hashchange", start);
  start();
})();

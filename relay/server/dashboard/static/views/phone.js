// Signs a phone in with a QR code of the sign-in link. The code is drawn locally, so the token is sent nowhere.

import { html } from "../lib/html.js";
import { recall, remember } from "../lib/session.js";
import { useEffect, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { encode } from "../vendor/uqr.js";

// Whoever sees the code can sign in, so it is not left on the screen.
const SHOWN_MS = 60_000;
const LOOPBACK = /^(localhost|.*\.localhost|127\..*|\[::1\]|0\.0\.0\.0)$/;

/** The page's address from what was typed, or why a phone cannot use that. */
function read(typed) {
  let url;
  try {
    url = new URL(typed.includes("://") ? typed.trim() : `https://${typed.trim()}`);
  } catch {
    return { problem: "Type the address at which your phone reaches this relay." };
  }
  if (LOOPBACK.test(url.hostname)) return { problem: "A phone cannot reach this address. Type the relay's address on your VPN, or behind your TLS proxy." };
  if (!/^https?:$/.test(url.protocol)) return { problem: "The address must begin with https://." };
  return { address: url.origin + url.pathname.replace(/\/?$/, "/"), clear: url.protocol === "http:" };
}

function Code({ text }) {
  const { data, size } = encode(text, { border: 4, ecc: "M" });
  const squares = data.flatMap((row, y) => row.map((dark, x) => (dark ? `M${x} ${y}h1v1h-1z` : ""))).join("");
  return html`<svg class="qr" role="img" aria-label="The sign-in link as a QR code" viewBox="0 0 ${size} ${size}" shape-rendering="crispEdges">
    <rect width=${size} height=${size} fill="#fff" /><path d=${squares} fill="#000" />
  </svg>`;
}

export function PhoneSignIn({ onClose }) {
  const dialog = useRef();
  const [typed, setTyped] = useState(recall("phone address") ?? location.origin + location.pathname);
  const [link, setLink] = useState(null);
  const { address, clear, problem } = read(typed);
  useLayoutEffect(() => dialog.current.showModal(), []);
  useEffect(() => {
    const timer = setTimeout(() => setLink(null), SHOWN_MS);
    return () => clearTimeout(timer);
  }, [link]);
  const show = (event) => {
    event.preventDefault();
    if (!address) return;
    remember("phone address", address);
    setLink(`${address}#token=${recall("token")}`);
  };
  return html`<dialog ref=${dialog} class="panel" aria-labelledby="phone" onClose=${onClose}>
    <form onSubmit=${show}>
      <h2 id="phone">Sign in on a phone</h2>
      <p>Scan the code with the phone's camera. It holds your token, so let nobody else see it.</p>
      <input aria-label="The address that the phone opens" inputmode="url" value=${typed} onInput=${(event) => (setTyped(event.target.value), setLink(null))} />
      <p class="bad" role="status">${problem ?? (clear && "Without https, the token crosses the network unencrypted. Use this only inside a VPN.")}</p>
      ${link && html`<${Code} text=${link} />`}
      <div class="controls">
        <button type="button" class="button" onClick=${() => dialog.current.close()}>Close</button>
        ${!link && html`<button class="button primary" aria-disabled=${!address}>Show the code</button>`}
      </div>
    </form>
  </dialog>`;
}

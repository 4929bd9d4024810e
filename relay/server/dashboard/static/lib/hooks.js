import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { get } from "./session.js";
import { store } from "./store.js";

/** Listen on the document, with the handler of the latest render. */
export function useDocument(type, handler) {
  const latest = useRef();
  latest.current = handler;
  useEffect(() => {
    const listener = (event) => latest.current(event);
    document.addEventListener(type, listener);
    return () => document.removeEventListener(type, listener);
  }, [type]);
}

/** Fetches `path`, and again after each reconnection and when `occasion` changes. A null path fetches nothing. */
export function useFetched(path, occasion) {
  const [state, setState] = useState({});
  useEffect(() => {
    let wanted = path !== null;
    const keep = (result) => wanted && setState({ path, ...result });
    if (wanted) get(path).then((found) => keep({ found }), (error) => keep({ error }));
    return () => (wanted = false);
  }, [path, occasion, store.snapshots]);
  return state.path === path ? state : {};
}

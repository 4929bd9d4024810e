// A line diff for a call that is being edited. The daemon makes all other diffs.

// Matching takes quadratic time, so a longer change shows as one removal and one addition.
const MATCHED_LINES_MAX = 300;

/** Hunks as relay/display/arguments.py makes them: `[sign, lines]`. */
export function compare(oldText, newText) {
  const [old, fresh] = [oldText, newText].map((text) => (text ? text.split("\n") : []));
  const before = old.splice(0, shared(old, fresh));
  fresh.splice(0, before.length);
  const after = old.splice(old.length - shared(old.toReversed(), fresh.toReversed()));
  fresh.splice(fresh.length - after.length);
  const middle = Math.max(old.length, fresh.length) > MATCHED_LINES_MAX ? [["-", old], ["+", fresh]] : match(old, fresh);
  return [[" ", before], ...middle, [" ", after]].filter(([, lines]) => lines.length);
}

function shared(old, fresh) {
  const differing = old.findIndex((line, index) => line !== fresh[index]);
  return differing < 0 ? old.length : differing;
}

function match(old, fresh) {
  // kept[i][j] is how many lines old[i..] and fresh[j..] can have in common.
  const kept = Array.from({ length: old.length + 1 }, () => new Uint16Array(fresh.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      kept[i][j] = old[i] === fresh[j] ? kept[i + 1][j + 1] + 1 : Math.max(kept[i + 1][j], kept[i][j + 1]);
    }
  }
  const hunks = [];
  for (let i = 0, j = 0; i < old.length || j < fresh.length; ) {
    const sign = old[i] === fresh[j] ? " " : i < old.length && kept[i + 1][j] === kept[i][j] ? "-" : "+";
    if (hunks.at(-1)?.[0] !== sign) hunks.push([sign, []]);
    hunks.at(-1)[1].push(sign === "+" ? fresh[j] : old[i]);
    if (sign !== "+") i += 1;
    if (sign !== "-") j += 1;
  }
  return hunks;
}

import { Component, h } from "../vendor/preact.js";

class Memo extends Component {
  shouldComponentUpdate({ inputs }) {
    return inputs.some((input, index) => input !== this.props.inputs[index]);
  }

  render({ draw }) {
    return draw();
  }
}

/**
 * Markup that is rendered again only when an input changes. Use this and not `useMemo` for markup: a memoized node
 * retains the tree that it was first drawn in, and through that every earlier tree.
 */
export const memo = (draw, inputs) => h(Memo, { draw, inputs });

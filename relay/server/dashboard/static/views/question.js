// An agent's questions: options to choose from, and room for other words.

import { useDraft } from "../lib/drafts.js";
import { html } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { mayDecide } from "../lib/store.js";
import { TextBox, tooLong } from "./text_box.js";

/** `{answers, problem, box}`, with one list of answers for each question. */
export function useQuestions(topic, questions, { open, locked, given }) {
  const [texts, write] = useDraft(topic);
  const states = questions.map(({ multiple }, n) => {
    const [picked, typed] = [texts[`picked ${n}`] ?? [], texts[`answer ${n}`] ?? ""];
    const words = typed.trim() && (multiple || !picked.length) ? [typed.trim()] : [];
    return { picked, typed, answer: [...picked, ...words] };
  });

  const question = ({ text, options = [], descriptions = [], multiple }, n) => {
    const { picked, typed, answer } = states[n];
    const pick = (option, on) => {
      const chosen = options.filter((one) => (one === option ? on : multiple && picked.includes(one)));
      write({ [`picked ${n}`]: chosen.length ? chosen : null });
    };
    // For a single-choice question, typed text replaces the picked option.
    const type = (words) => write({ [`answer ${n}`]: words || null, ...(!multiple && { [`picked ${n}`]: null }) });
    const choice = (option, index) =>
      html`<label class="option">
        <input
          type=${multiple ? "checkbox" : "radio"}
          name="${topic.key} ${n}"
          data-key="a"
          checked=${(given?.[n] ?? picked).includes(option)}
          disabled=${!open || !mayDecide()}
          onChange=${({ target }) => pick(option, target.checked)}
        />
        <span>${option}${descriptions[index] && html`<small>${descriptions[index]}</small>`}</span>
      </label>`;
    return html`<fieldset class=${typed && !answer.includes(typed.trim()) ? "unused-words" : ""}>
      <legend>${text}${multiple && html`${" "}<small>Choose any.</small>`}</legend>
      ${options.map(choice)}
      ${mayDecide() &&
      html`<${TextBox}
        rows="1"
        label=${options.length ? "Something else" : "Your answer"}
        value=${typed}
        onChange=${type}
        readOnly=${locked}
        data-key="a"
        hint=${n === questions.length - 1 && `${CHORDS.send} answers.`}
      />`}
    </fieldset>`;
  };

  const answers = states.map(({ answer }) => answer);
  const problem = answers.some((answer) => !answer.length) ? "a question has no answer yet" : answers.flat().map(tooLong).find(Boolean);
  return { answers, problem, box: questions.length > 0 && html`<div class="questions" data-sends="answer">${questions.map(question)}</div>` };
}

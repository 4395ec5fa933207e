// The rows of a result, as its changelog has left them.
//
// Past a limit, the earliest rows are forgotten. Those that are held are then still rows of the result, and `total`
// is still exact.

export const MOST_ROWS = 20_000;
export const MOST_CHARACTERS = 20_000_000;

function bySortKey(left, right) {
  if (left.sortKey === right.sortKey) return 0;
  return left.sortKey < right.sortKey ? -1 : 1;
}

export class Rows {
  // How many rows the result has, held or not.
  total = 0;
  changes = 0;
  // Whether a change has taken away a row that had never come, so that the rows cannot be trusted.
  isInconsistent = false;

  // Each row has a slot, `{ fields, json, sortKey }`, in the order of arrival. An update reuses it, so that rows do not jump.
  #slots = new Set();
  // A change names the row that it takes away by its values, and several rows may have the same.
  #slotsByJson = new Map();
  // The slot of the last UPDATE_BEFORE, while it waits for the UPDATE_AFTER.
  #vacated = null;
  #characters = 0;
  #forgotten = 0;

  get isPartial() {
    return this.#forgotten > 0;
  }

  // The fields of each row that is held. The changes of an ORDER BY with a LIMIT cannot come in that order, so they
  // have keys to sort by.
  held() {
    const slots = [...this.#slots].filter((slot) => slot !== this.#vacated);
    if (slots[0]?.sortKey) slots.sort(bySortKey);
    return slots.map((slot) => slot.fields);
  }

  apply(changes) {
    for (const { kind, fields, sortKey } of changes) {
      const vacated = this.#vacated;
      this.#vacated = null;
      if (kind === "UPDATE_AFTER" && vacated) {
        this.#add(vacated, fields, sortKey);
        continue;
      }
      this.#slots.delete(vacated);
      if (kind === "INSERT" || kind === "UPDATE_AFTER") {
        this.#add({}, fields, sortKey);
      } else {
        const slot = this.#remove(fields);
        if (kind === "UPDATE_BEFORE") this.#vacated = slot;
        else this.#slots.delete(slot);
      }
    }
    this.changes += changes.length;
    this.#forgetEarliest();
  }

  #add(slot, fields, sortKey) {
    slot.sortKey = sortKey;
    slot.fields = fields;
    slot.json = JSON.stringify(fields);
    if (!this.#slotsByJson.has(slot.json)) this.#slotsByJson.set(slot.json, []);
    this.#slotsByJson.get(slot.json).push(slot);
    this.#slots.add(slot);
    this.#characters += slot.json.length;
    this.total += 1;
  }

  // Gives the slot that the row had, or null if it is not held.
  #remove(fields) {
    this.total -= 1;
    const slot = this.#slotsByJson.get(JSON.stringify(fields))?.[0] ?? null;
    if (slot) this.#release(slot);
    else if (this.#forgotten > 0) this.#forgotten -= 1;
    else this.isInconsistent = true;
    return slot;
  }

  #release(slot) {
    const equals = this.#slotsByJson.get(slot.json);
    equals.splice(equals.indexOf(slot), 1);
    if (equals.length === 0) this.#slotsByJson.delete(slot.json);
    this.#characters -= slot.json.length;
  }

  #forgetEarliest() {
    for (const slot of this.#slots) {
      if (this.#slots.size <= MOST_ROWS && this.#characters <= MOST_CHARACTERS) return;
      if (slot === this.#vacated) continue;
      this.#release(slot);
      this.#slots.delete(slot);
      this.#forgotten += 1;
    }
  }
}

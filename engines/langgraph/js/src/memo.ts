// A cache with a limit on its size.

const GENERATION_BYTES = 16 << 20;

/** Keeps two generations of entries, so a hit needs no bookkeeping. An entry unused for a generation is dropped. */
export class Memo<Entry extends { bytes: number }> {
  #young = new Map<string, Entry>();
  #old = new Map<string, Entry>();
  #youngBytes = 0;

  constructor(private readonly generationBytes = GENERATION_BYTES) {}

  get(key: string): Entry | undefined {
    let found = this.#young.get(key);
    if (found === undefined && (found = this.#old.get(key)) !== undefined) this.add(key, found);
    return found;
  }

  add(key: string, entry: Entry): void {
    if (this.#youngBytes + entry.bytes > this.generationBytes)
      [this.#old, this.#young, this.#youngBytes] = [this.#young, new Map<string, Entry>(), 0];
    this.#young.set(key, entry);
    this.#youngBytes += entry.bytes;
  }
}

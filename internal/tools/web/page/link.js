// The stream from curatorctl.

// curatorctl sends a frame at least every 3 s, so this much silence is a frozen process or a dead tunnel.
const silenceLimit = 10_000;
const retryPause = 1000;

export class Link {
  #source;
  #timer;
  #selector = "";
  #ended = false;

  // onGap is told why frames have stopped: "lost" or "paused".
  constructor(onFrame, onGap) {
    Object.assign(this, { onFrame, onGap });
    // A browser allows six connections to a host, so tabs that nobody looks at give theirs up.
    document.addEventListener("visibilitychange", () => this.open());
  }

  open(selector = this.#selector) {
    this.#selector = selector;
    this.#close();
    if (this.#ended) return;
    if (document.hidden) return this.onGap("paused");
    this.#source = new EventSource(`events?${new URLSearchParams({ selector })}`);
    this.#source.onerror = () => this.#lose();
    this.#source.onmessage = ({ data }) => {
      const frame = JSON.parse(data);
      this.#ended = Boolean(frame.ended);
      if (this.#ended) this.#close();
      else this.#after(silenceLimit, () => this.#lose());
      this.onFrame(frame);
    };
    this.#after(silenceLimit, () => this.#lose());
  }

  #lose() {
    this.#close();
    this.#after(retryPause, () => this.open());
    this.onGap("lost");
  }

  #after(delay, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, delay);
  }

  #close() {
    clearTimeout(this.#timer);
    this.#source?.close();
  }
}

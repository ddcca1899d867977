// The visible part of the timeline: zooming, scrolling and following the playhead.
// It emits "zoom" when the scale changes, and "scroll" when the visible interval changes.

const MAX_PIXELS_PER_SECOND = 400;
const DOUBLE_TAP_MILLISECONDS = 500;

class Viewport extends EventTarget {
  element = getElement("timeline");
  pixelsPerSecond = 0;
  isDragging = false;
  #width = 0;
  #scrollLeft = 0;
  #isFollowing = true;  // false after the user has scrolled away from the playhead
  #lastClickTime = -Infinity;

  get start() { return this.#scrollLeft / this.pixelsPerSecond; }
  get end() { return (this.#scrollLeft + this.#width) / this.pixelsPerSecond; }
  get width() { return this.#width; }
  get canZoomOut() { return this.pixelsPerSecond > this.#width / duration; }
  get canZoomIn() { return this.pixelsPerSecond < MAX_PIXELS_PER_SECOND; }

  /** Whether automatic scrolling would move the timeline under a drag, or between the taps of a double tap. */
  get #isLocked() { return this.isDragging || performance.now() - this.#lastClickTime < DOUBLE_TAP_MILLISECONDS; }

  initialize(pixelsPerSecond) {
    this.#width = this.element.clientWidth;
    this.setScale(pixelsPerSecond, 0);
    new ResizeObserver(() => this.#handleResize()).observe(this.element);
    this.element.addEventListener("scroll", () => this.#handleScroll());
    this.element.addEventListener("click", () => { this.#lastClickTime = performance.now(); }, { capture: true });
    this.element.addEventListener("wheel", event => {
      if (!event.ctrlKey && !event.metaKey) return;  // a trackpad pinch is a wheel event with Ctrl
      event.preventDefault();
      this.setScale(this.pixelsPerSecond * Math.exp(-clamp(event.deltaY, -40, 40) / 100), this.toTime(event.clientX));
    }, { passive: false });
    session.on(["move"], () => this.#followPlayhead());
    session.on(["seek"], () => {
      this.#isFollowing = true;
      if (!this.#isLocked) this.revealTime(session.time);
    });
  }

  toTime(clientX) {
    return (clientX - getElement("track").getBoundingClientRect().left) / this.pixelsPerSecond;
  }

  isVisible(time) {
    return this.start <= time && time <= this.end;
  }

  /** Change the scale, at least to that of the whole track, and keep `anchorTime` at its screen position. */
  setScale(pixelsPerSecond, anchorTime = this.isVisible(session.time) ? session.time : getMidpoint(this)) {
    const anchorOffset = anchorTime * this.pixelsPerSecond - this.#scrollLeft;
    this.pixelsPerSecond = clamp(pixelsPerSecond, this.#width / duration, MAX_PIXELS_PER_SECOND);
    getElement("track").style.width = this.canZoomOut ? `${duration * this.pixelsPerSecond}px` : "100%";
    this.scrollTo(anchorTime * this.pixelsPerSecond - anchorOffset);
    this.dispatchEvent(new Event("zoom"));
  }

  scrollTo(scrollLeft) {
    this.element.scrollLeft = scrollLeft;
    this.#handleScroll();
  }

  /** Scroll to `time`, unless it is visible and not near the right edge. */
  revealTime(time) {
    if (this.isVisible(time) && this.isVisible(time + 0.1 * getLength(this))) return;
    this.scrollTo(time * this.pixelsPerSecond - 0.15 * this.#width);
  }

  #handleResize() {
    if (this.element.clientWidth === this.#width) return;
    const wasFollowing = this.#isFollowing;
    const pixelsPerSecond = this.canZoomOut ? this.pixelsPerSecond : 0;
    this.#width = this.element.clientWidth;
    this.setScale(pixelsPerSecond, this.start);
    if (wasFollowing) this.revealTime(session.time);
  }

  #handleScroll() {
    if (this.element.clientWidth !== this.#width) return;  // caused by a resize that has not been handled yet
    this.#scrollLeft = this.element.scrollLeft;
    this.#isFollowing = this.isVisible(session.time);
    this.dispatchEvent(new Event("scroll"));
  }

  #followPlayhead() {
    const time = session.time;
    if (this.isVisible(time)) this.#isFollowing = true;
    else if (this.#isFollowing && !this.#isLocked) this.revealTime(time);
  }
}

const viewport = new Viewport();

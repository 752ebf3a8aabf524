import { native } from './native.js';

export interface SignalRelay {
  /** Signals that this process gets go to `pid` from now on, with one that came before. */
  forwardTo(pid: number): void;
  /** The program has ended, and its id may become another's: signals end this process again. */
  stop(): void;
  endBy(signal: number): void;
}

/** Holds back the signals that would end this process. `library` is the preload library: see native/signals.c. */
export function relaySignals(library: string): SignalRelay {
  const loaded = native().koffi.load(library);
  const forwardTo = loaded.func('void verbline_forward_signals(int)');
  forwardTo(0);
  return { forwardTo, stop: () => forwardTo(-1), endBy: loaded.func('void verbline_end_by_signal(int)') };
}

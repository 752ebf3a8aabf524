import { whyNoNativeCalls } from '../os/native.js';
import { yieldProcessor } from '../os/readiness.js';
import { systemRuntime } from '../os/runtime.js';

/** A peer that spins gives the core back well within this; a thread that computes keeps it for its whole time slice. */
const SLOW_YIELD_MS = 1;
/** Now and then the compiler or the collector takes a slice. The machine is crowded if such yields take half the time. */
const TOLERATED_SHARE = 0.5;
const TOLERATED_MS = 10;
const CROWDED_FOR_MS = 20;

let lostMs = 0;
let countedUntilMs = 0;

/**
 * For a thread that spins in vain: whoever it waits for may need this very core. Returns false if it should sleep
 * instead, because yielding has lately cost it whole time slices.
 */
export function giveWay(): boolean {
  const start = systemRuntime.now();
  if (start < countedUntilMs || whyNoNativeCalls()) return false;
  yieldProcessor();
  const end = systemRuntime.now();
  if (end - start > SLOW_YIELD_MS) {
    const forgivenMs = (end - countedUntilMs) * TOLERATED_SHARE;
    lostMs = Math.min(TOLERATED_MS, Math.max(0, lostMs + (end - start) - forgivenMs));
    countedUntilMs = lostMs < TOLERATED_MS ? end : end + CROWDED_FOR_MS;
  }
  return true;
}

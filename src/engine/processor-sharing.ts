import { whyNoNativeCalls } from '../os/native.js';
import { yieldProcessor } from '../os/readiness.js';
import { systemRuntime } from '../os/runtime.js';

/** A peer that spins gives the core back well within this; a thread that computes keeps it for its whole time slice. */
const SLOW_YIELD_MS = 1;
const CROWDED_FOR_MS = 20;

let crowdedUntilMs = 0;

/**
 * For a thread that spins in vain: whoever it waits for may need this very core. Returns false if it should sleep
 * instead, because yielding has lately cost it whole time slices.
 */
export function giveWay(): boolean {
  const start = systemRuntime.now();
  if (start < crowdedUntilMs || whyNoNativeCalls()) return false;
  yieldProcessor();
  const end = systemRuntime.now();
  if (end - start > SLOW_YIELD_MS) crowdedUntilMs = end + CROWDED_FOR_MS;
  return true;
}

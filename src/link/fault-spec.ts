import { invalidArgument } from '../errors.js';

/** The first four are chances from 0 to 1, for each packet. */
export interface FaultSpec {
  drop: number;
  reorder: number;
  duplicate: number;
  corrupt: number;
  delayMs: number;
  seed: number | undefined;
}

const CHANCES = ['drop', 'reorder', 'duplicate', 'corrupt'] as const;
const UNIT_MS: Record<string, number> = { us: 0.001, µs: 0.001, ms: 1, s: 1000 };
const MAX_DELAY_MS = 60_000;
const NUMBER_AND_UNIT = /^((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(\D*)$/;

/** Reads a list such as `drop=0.01,delay=2ms,seed=7`. */
export function parseFaultSpec(text: string): FaultSpec {
  const spec: FaultSpec = { drop: 0, reorder: 0, duplicate: 0, corrupt: 0, delayMs: 0, seed: undefined };
  for (const item of String(text)
    .split(',')
    .map((part) => part.trim())
    .filter(Boolean)) {
    const refuse = (nextStep: string): never => {
      throw invalidArgument('faults', `The fault ${JSON.stringify(item)} is not understood.`, nextStep);
    };
    const [name = '', ...rest] = item.split('=').map((part) => part.trim());
    const [, digits, unit = ''] = NUMBER_AND_UNIT.exec(rest.join('=')) ?? [];
    const value = Number(digits);
    const chance = CHANCES.find((known) => known === name);
    if (chance !== undefined) {
      spec[chance] = unit === '%' ? value / 100 : unit === '' ? value : Number.NaN;
      if (!(spec[chance] <= 1)) refuse(`Give a chance from 0 to 1, as in ${name}=0.01.`);
    } else if (name === 'delay') {
      spec.delayMs = value === 0 ? 0 : value * (UNIT_MS[unit] ?? Number.NaN);
      if (!(spec.delayMs <= MAX_DELAY_MS)) refuse('Give up to a minute in us, ms or s, as in delay=2ms.');
    } else if (name === 'seed') {
      if (unit !== '' || value !== value >>> 0) refuse('Give a whole number below 2^32, as in seed=7.');
      spec.seed = value;
    } else {
      refuse(`Choose from ${CHANCES.join(', ')}, delay and seed, as in drop=0.01,delay=2ms.`);
    }
  }
  return spec;
}

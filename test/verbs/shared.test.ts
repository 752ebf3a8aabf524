// The shared engine passes the same tests.
import { after } from 'node:test';
import { useSharedEngines } from './helpers.ts';

await useSharedEngines(after);
for (const name of [
  'transfers',
  'protection',
  'states',
  'connection-manager',
  'loss',
  'atomics',
  'unreliable',
  'queues',
  'multicast',
])
  await import(`./${name}.test.ts`);

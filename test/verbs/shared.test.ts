// The shared engine passes the same tests.
process.env.TEST_ENGINE = 'shared';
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

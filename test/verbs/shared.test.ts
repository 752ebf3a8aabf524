// The shared engine passes the same tests.
process.env.TEST_ENGINE = 'shared';
for (const name of ['transfers', 'protection', 'states', 'connection-manager', 'loss'])
  await import(`./${name}.test.ts`);

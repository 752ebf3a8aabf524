// The portable link passes the same tests.
process.env.VERBLINE_PORTABLE = '1';
for (const name of ['transfers', 'protection', 'states', 'connection-manager', 'loss', 'atomics', 'unreliable'])
  await import(`./${name}.test.ts`);

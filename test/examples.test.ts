import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const folder = new URL('../examples/', import.meta.url);

for (const name of readdirSync(folder).filter((file) => file.endsWith('.js'))) {
  test(`examples/${name} prints something and exits 0 by itself`, async () => {
    const script = fileURLToPath(new URL(name, folder));
    const { stdout } = await promisify(execFile)(process.execPath, [script], { timeout: 120_000 });
    assert.match(stdout, /\S/);
  });
}

test("the library page's first program is examples/hello.js", () => {
  const [, program] = /```js\n(.*?)```/s.exec(readFileSync(new URL('../docs/library.md', folder), 'utf8'));
  assert.ok(readFileSync(new URL('hello.js', folder), 'utf8').endsWith(program));
});

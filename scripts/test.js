// Runs the *.test.ts files below a folder: all, or those whose path has one of the words given.
// One file runs at a time, since some need 127.0.0.1:4791, or the lab, to themselves.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';

const [folder, ...words] = process.argv.slice(2);
const files = readdirSync(folder, { recursive: true })
  .map((name) => join(folder, name))
  .filter((path) => path.endsWith('.test.ts') && (words.length === 0 || words.some((word) => path.includes(word))))
  .sort();
if (files.length === 0) throw new Error(`No test file in ${folder} has such a name: ${words.join(', ')}`);

const options = ['--import=tsx', '--test', '--test-concurrency=1', '--test-reporter=spec', '--test-timeout=900000'];
process.exitCode = spawnSync(process.execPath, [...options, ...files], { stdio: 'inherit' }).status ?? 1;

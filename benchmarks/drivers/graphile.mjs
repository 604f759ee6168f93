// Graphile Worker. Answers the same requests as base.py and keeps the same record as ledger.py.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

// NODE_PATH names the peer's own environment, and only require() reads it.
const { Logger, makeWorkerUtils, run } = createRequire(import.meta.url)("graphile-worker");

const settings = {
  concurrency: 24, // 200 is slower with a no-op handler
  localQueue: 5000, // 500 is slower, and 2,000 a little slower
  completeJobBatchDelay: 0, // 0 turns batching on; 25 ms is slower with a no-op handler
  completeJobBatchDelayWhenSleeping: 25, // and a little faster with one that sleeps
  pool: 10,
  chunk: 5000, // 1,000 and 20,000 are no faster
};
const TIMER_SLACK = 0.002;
const LATE_SECONDS = 0.1;

const time = () => (performance.timeOrigin + performance.now()) / 1000;
const payload = (n, at) => ({ n, at, email: "customer@shop.example.com" });
const range = (from, to, make) => Array.from({ length: to - from }, (_, i) => make(from + i));
const logger = new Logger(() => (level, message) => level === "error" && console.error(message));

let options, utils, ledger;
const enqueue = (data) => utils.addJob("bench", data);
const enqueueMany = (data) => utils.addJobs(data.map((payload) => ({ identifier: "bench", payload })));

function note({ n, at }) {
  ledger.first ||= time();
  if (ledger.timed) {
    ledger.starts[n] = time();
    ledger.waits[n] = ledger.starts[n] - at;
    ledger.late += ledger.waits[n] >= LATE_SECONDS;
  }
  ledger.runs[n]++;
  ledger.total++;
}

async function sleepAndNote(data) {
  ledger.first ||= time();
  ledger.mostRunning = Math.max(ledger.mostRunning, ++ledger.running);
  await sleep(ledger.sleep * 1000);
  ledger.running--;
  note(data);
}

const methods = {
  async open({ dsn, install }) {
    options = { connectionString: dsn, maxPoolSize: settings.pool, logger };
    utils = await makeWorkerUtils(options);
    if (install) await utils.migrate();
    return settings;
  },

  async fill({ count, seconds }) {
    const began = time();
    let sent = 0;
    while (sent < count && time() - began < (seconds ?? Infinity)) {
      const [now, end] = [time(), Math.min(count, sent + settings.chunk)];
      await enqueueMany(range(sent, end, (n) => payload(n, now)));
      sent = end;
    }
    return [sent, time() - began];
  },

  async produce({ tasks, seconds }) {
    const began = time();
    let sent = 0;
    const producer = async () => {
      while (time() - began < seconds) await enqueue(payload(sent++, time()));
    };
    await Promise.all(range(0, tasks, producer));
    return [sent, time() - began];
  },

  async offer({ count, rate, tick }) {
    const [began, calls] = [time(), []];
    for (let sent = 0; sent < count; ) {
      const now = time();
      const end = Math.min(count, Math.floor((now - began) * rate) + 1, sent + settings.chunk);
      const due = range(sent, end, (n) => payload(n, Math.min(now, began + n / rate + TIMER_SLACK)));
      sent = end;
      if (!tick) calls.push(...due.map(enqueue));
      else if (due.length) await enqueueMany(due);
      const wait = Math.max(began + sent / rate, now + (tick ?? 0.001)) - time();
      if (wait > 0) await sleep(wait * 1000);
    }
    await Promise.all(calls);
  },

  async start({ ledger: { count, sleep, timed }, concurrency }) {
    const times = () => new Float64Array(timed ? count : 0);
    const counters = { first: 0, total: 0, late: 0, running: 0, mostRunning: 0 };
    const runs = new Uint8Array(count + 1);
    ledger = { ...counters, sleep, timed, runs, starts: times(), waits: times() };
    const delay = sleep ? settings.completeJobBatchDelayWhenSleeping : settings.completeJobBatchDelay;
    const worker = {
      concurrentJobs: concurrency ?? settings.concurrency,
      localQueue: { size: settings.localQueue },
      completeJobBatchDelay: delay,
      failJobBatchDelay: delay,
    };
    const taskList = { bench: sleep ? sleepAndNote : note };
    await run({ ...options, taskList, noHandleSignals: true, crontab: "", preset: { worker } });
  },

  progress: () => ledger.total,
  late: () => ledger.late,

  record() {
    const { first, mostRunning, runs, starts, waits } = ledger;
    const text = (array) => Buffer.from(array.buffer).toString("base64");
    return { first, most_running: mostRunning, runs: text(runs), starts: text(starts), waits: text(waits) };
  },

  async unfinished() {
    const sql = "select count(*)::int from graphile_worker._private_jobs";
    return (await utils.withPgClient((client) => client.query(sql))).rows[0].count;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, parameters] = JSON.parse(line);
  console.log(JSON.stringify((await methods[name](parameters)) ?? null));
}
process.exit(0);

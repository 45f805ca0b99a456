package events

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/valkey-io/valkey-go"
)

// A thread has these keys, which share a cluster slot and expire by themselves:
//
//	PREFIXcairn:events:{THREAD}        hash: epoch to "lastID largestBatch resumable run"
//	PREFIXcairn:events:{THREAD}:EPOCH  stream: an attempt's batches, each under its last ID
//	PREFIXcairn:events:{THREAD}:stamp  the ID appended last
//
// Every script gets the hash as its key, and begins with these definitions.
const scriptPrelude = `
	local index, stamp = KEYS[1], KEYS[1] .. ':stamp'
	local function stream(epoch) return index .. ':' .. epoch end

	-- Returns the attempts by epoch, and forgets those whose stream has expired.
	local function attempts()
		local found, fields = {}, redis.call('HGETALL', index)
		for i = 1, #fields, 2 do
			if redis.call('EXISTS', stream(fields[i])) == 1 then
				found[fields[i]] = fields[i + 1]
			else
				redis.call('HDEL', index, fields[i])
			end
		end
		return found
	end

	-- An empty run stands for all.
	local function renew(known, run, ttl)
		for epoch, attempt in pairs(known) do
			if run == '' or string.sub(attempt, -#run) == run then
				redis.call('PEXPIRE', stream(epoch), ttl)
			end
		end
		redis.call('PEXPIRE', index, ttl)
		redis.call('PEXPIRE', stamp, ttl)
	end
`

var (
	// Redis cannot see the thread's epoch, so an attempt is fenced only once a later
	// attempt has written.
	appendScript = valkey.NewLuaScript(scriptPrelude + `
		local epoch, id, size, resumable, run, events, final, ttl, channel, message = unpack(ARGV)
		local known = attempts()
		if final == 'false' then
			for other in pairs(known) do
				if tonumber(other) > tonumber(epoch) then return 0 end
			end
		end
		local last, largest = string.match(known[epoch] or '0 0', '(%d+) (%d+)')
		if tonumber(id) > tonumber(last) then
			if tonumber(size) > tonumber(largest) then largest = size end
			if not known[epoch] then redis.call('DEL', stream(epoch)) end
			redis.call('XADD', stream(epoch), id .. '-0', 'events', events)
			known[epoch] = table.concat({id, largest, resumable, run}, ' ')
			redis.call('HSET', index, epoch, known[epoch])
			redis.call('SET', stamp, id)
		end
		renew(known, run, ttl)
		redis.call('PUBLISH', channel, message)
		return 1`)

	attemptsScript = valkey.NewLuaScript(scriptPrelude + `
		local found = {}
		for epoch, attempt in pairs(attempts()) do
			if tonumber(epoch) >= tonumber(ARGV[1]) then table.insert(found, attempt) end
		end
		return found`)

	// These two are sent whole. To run many calls by a hash, the client first loads the script on every
	// node of a cluster, which fails while any node is down.
	renewScript = valkey.NewLuaScriptNoSha(scriptPrelude + `
		renew(attempts(), ARGV[1], ARGV[2])
		return 1`)

	deleteScript = valkey.NewLuaScriptNoSha(scriptPrelude + `
		for epoch in pairs(attempts()) do redis.call('UNLINK', stream(epoch)) end
		return redis.call('UNLINK', index, stamp)`)
)

type redisLog struct {
	client valkey.Client
	// name is the channel for wake-ups, and the start of every key.
	name  string
	waker waker
}

// NewRedisLog connects to Valkey or Redis 6.2 or later, and finds out whether it is a cluster. Deployments that share
// a server, but not a PostgreSQL schema, need different key prefixes.
func NewRedisLog(ctx context.Context, uri, keyPrefix string) (Log, error) {
	options, err := parseRedisURI(uri)
	if err != nil {
		return nil, fmt.Errorf("read the Redis URI: %w", err)
	}
	options.DisableCache = true
	options.DisableRetry = true // the hub retries
	client, err := valkey.NewClient(options)
	if err != nil {
		return nil, fmt.Errorf("connect to Redis: %w", err)
	}
	log := &redisLog{client: client, name: keyPrefix + "cairn:events", waker: newWaker()}
	if _, err := log.attempts(ctx, 0, 0); err != nil {
		client.Close()
		return nil, fmt.Errorf("run a script on Redis: %w", err)
	}
	return log, nil
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func (l *redisLog) key(thread int64) string { return l.name + ":{" + decimal(thread) + "}" }

func (l *redisLog) append(ctx context.Context, b batch, ttl time.Duration) error {
	allowed, err := appendScript.Exec(ctx, l.client, []string{l.key(b.Thread)}, []string{
		decimal(b.Epoch), decimal(b.lastID), strconv.Itoa(b.size), strconv.FormatBool(b.Resumable), b.Run.String(),
		valkey.BinaryString(b.encoded), strconv.FormatBool(b.final), decimal(ttl.Milliseconds()),
		l.name, l.waker.message(b.Thread),
	}).AsBool()
	if err == nil && !allowed {
		return errFenced
	}
	return err
}

func (l *redisLog) attempts(ctx context.Context, thread, fromEpoch int64) ([]storedAttempt, error) {
	lines, err := attemptsScript.Exec(ctx, l.client, []string{l.key(thread)}, []string{decimal(fromEpoch)}).AsStrSlice()
	if err != nil {
		return nil, err
	}
	found := make([]storedAttempt, len(lines))
	for i, line := range lines {
		a := &found[i]
		var run string
		if _, err = fmt.Sscan(line, &a.lastID, &a.largestBatch, &a.resumable, &run); err == nil {
			a.run, err = uuid.Parse(run)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", l.key(thread), err)
		}
	}
	slices.SortFunc(found, func(a, b storedAttempt) int { return cmp.Compare(a.lastID, b.lastID) })
	return found, nil
}

func (l *redisLog) read(ctx context.Context, thread, epoch, afterID int64, limit int) ([][]byte, error) {
	command := l.client.B().Xrange().Key(l.key(thread) + ":" + decimal(epoch)).Start(decimal(afterID + 1)).End("+").Count(int64(limit))
	entries, err := l.client.Do(ctx, command.Build()).AsXRange()
	batches := make([][]byte, len(entries))
	for i, entry := range entries {
		batches[i] = []byte(entry.FieldValues["events"])
	}
	return batches, err
}

func (l *redisLog) stamps(ctx context.Context, threads []int64) (map[int64]int64, error) {
	keys := make([]string, len(threads))
	for i, thread := range threads {
		keys[i] = l.key(thread) + ":stamp"
	}
	values, err := valkey.MGet(l.client, ctx, keys)
	if err != nil {
		return nil, err
	}
	stamps := map[int64]int64{}
	for i, key := range keys {
		if value := values[key]; !value.IsNil() {
			if stamps[threads[i]], err = value.AsInt64(); err != nil {
				return nil, err
			}
		}
	}
	return stamps, nil
}

func (l *redisLog) renew(ctx context.Context, scopes []scope, ttl time.Duration) error {
	calls := make([]valkey.LuaExec, len(scopes))
	for i, s := range scopes {
		run := ""
		if s.run != uuid.Nil {
			run = s.run.String()
		}
		calls[i] = valkey.LuaExec{Keys: []string{l.key(s.thread)}, Args: []string{run, decimal(ttl.Milliseconds())}}
	}
	return l.runAll(ctx, renewScript, calls)
}

// expire does nothing: every key has a time to live.
func (l *redisLog) expire(context.Context) (more bool, err error) { return false, nil }

func (l *redisLog) delete(ctx context.Context, threads []int64) error {
	calls := make([]valkey.LuaExec, len(threads))
	for i, thread := range threads {
		calls[i].Keys = []string{l.key(thread)}
	}
	return l.runAll(ctx, deleteScript, calls)
}

func (l *redisLog) runAll(ctx context.Context, script *valkey.Lua, calls []valkey.LuaExec) error {
	for _, result := range script.ExecMulti(ctx, l.client, calls...) {
		if err := result.Error(); err != nil {
			return err
		}
	}
	return nil
}

func (l *redisLog) listen(ctx context.Context, wake func(thread int64)) {
	for {
		err := l.client.Receive(ctx, l.client.B().Subscribe().Channel(l.name).Build(), func(m valkey.PubSubMessage) {
			l.waker.receive(m.Message, wake)
		})
		if !sleep(ctx, retryInterval, nil) {
			return
		}
		slog.Debug("listening to Redis failed; polling meanwhile", "error", err)
	}
}

func (l *redisLog) close() { l.client.Close() }

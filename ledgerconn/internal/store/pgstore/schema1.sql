-- Version 1 of the schema. A released version is never edited: add another file.
--
-- Each change is one statement, and so one of the functions below. A replica that
-- freezes therefore holds no lock. The functions turn sequential scans off, as
-- their plans are cached, and may be made while the tables are still small.

CREATE SEQUENCE rpcrotor.entry_sequence;

-- The record is the whole entry, in JSON. The other columns are for finding it.
CREATE TABLE rpcrotor.entries (
    key      text COLLATE "C" PRIMARY KEY,
    sequence bigint NOT NULL,
    version  bigint NOT NULL,
    chain    text COLLATE "C" NOT NULL,
    sender   text COLLATE "C" NOT NULL,
    state    text COLLATE "C" NOT NULL,
    stage    text COLLATE "C" NOT NULL,
    send_by  timestamptz, -- of a queued entry that can expire
    final_at timestamptz,
    record   text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000); -- however many are finished
CREATE INDEX ON rpcrotor.entries (state, sequence);
CREATE INDEX ON rpcrotor.entries (chain, sender, stage, sequence) WHERE stage <> 'finished';
CREATE INDEX ON rpcrotor.entries (send_by, sequence) WHERE send_by IS NOT NULL;
CREATE INDEX ON rpcrotor.entries (final_at) WHERE final_at IS NOT NULL;

-- An account's record, and its lease.
CREATE TABLE rpcrotor.accounts (
    chain      text COLLATE "C",
    sender     text COLLATE "C",
    record     text NOT NULL DEFAULT '',
    holder     text,
    token      text, -- drawn for each lease, so that a restored database gives none out twice
    saves      bigint NOT NULL DEFAULT 0, -- under this lease; its holder counts too, and so notices a restore
    expires_at timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (chain, sender)
) WITH (fillfactor = 20);

CREATE TABLE rpcrotor.spending (
    chain  text COLLATE "C",
    sender text COLLATE "C",
    day    bigint NOT NULL,
    value  numeric NOT NULL,
    PRIMARY KEY (chain, sender)
);

CREATE TABLE rpcrotor.marks (name text COLLATE "C" PRIMARY KEY, value bigint NOT NULL);

-- Transactions commit in any order, so a change gets its cursor only once it has
-- been committed: publish moves it from new_changes to changes, and counts it.
CREATE TABLE rpcrotor.new_changes (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chain     text NOT NULL,
    old_stage text,
    stage     text NOT NULL,
    record    text NOT NULL
);
CREATE TABLE rpcrotor.changes (cursor bigint PRIMARY KEY, record text NOT NULL);
CREATE TABLE rpcrotor.counts (chain text COLLATE "C", stage text COLLATE "C", entries bigint NOT NULL, PRIMARY KEY (chain, stage));

CREATE TABLE rpcrotor.replicas (id text PRIMARY KEY, report text NOT NULL, expires_at timestamptz NOT NULL);

CREATE TABLE rpcrotor.commands (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chain      text COLLATE "C" NOT NULL,
    sender     text COLLATE "C" NOT NULL,
    action     text NOT NULL,
    key        text NOT NULL,
    expires_at timestamptz NOT NULL,
    taken      boolean NOT NULL DEFAULT false,
    answer     text
);

-- Makes this transaction wait for the disk, even on a server that is set not to.
CREATE FUNCTION rpcrotor.be_durable() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- A refusal is returned, not raised, so that it does not abort a user's own transaction.
CREATE FUNCTION rpcrotor.insert_entry(
    _entry json, _change text, _max_queued bigint, _day bigint, _value numeric, _per_day numeric,
    OUT _outcome text, OUT _sequence bigint, OUT _record text
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    e rpcrotor.entries := json_populate_record(NULL::rpcrotor.entries, _entry);
    spent numeric;
BEGIN
    PERFORM rpcrotor.be_durable();
    IF _per_day IS NOT NULL THEN -- the row's lock orders the account's inserts
        INSERT INTO rpcrotor.spending AS s VALUES (e.chain, e.sender, _day, 0)
        ON CONFLICT (chain, sender) DO UPDATE SET day = greatest(s.day, _day), value = CASE WHEN s.day < _day THEN 0 ELSE s.value END
        RETURNING value INTO spent;
    END IF;

    IF spent + _value > _per_day THEN
        _outcome := 'over limit';
    ELSIF (SELECT sum(entries) FROM rpcrotor.counts WHERE chain = e.chain AND stage IN ('queued', 'held')) >= _max_queued THEN
        _outcome := 'full';
    ELSE
        e.sequence := nextval('rpcrotor.entry_sequence');
        INSERT INTO rpcrotor.entries SELECT (e).* ON CONFLICT (key) DO NOTHING;
        IF FOUND THEN
            INSERT INTO rpcrotor.new_changes (chain, stage, record) VALUES (e.chain, e.stage, _change);
            IF _per_day IS NOT NULL THEN
                UPDATE rpcrotor.spending SET value = value + _value WHERE chain = e.chain AND sender = e.sender;
            END IF;
            _outcome := 'inserted';
            _sequence := e.sequence;
            RETURN;
        END IF;
    END IF;

    SELECT sequence, record INTO _sequence, _record FROM rpcrotor.entries WHERE key = e.key;
    IF FOUND THEN
        _outcome := 'known';
    END IF;
END $$;

-- Stores the next versions of entries, if the lease holds. A null record leaves the account's as it is.
CREATE FUNCTION rpcrotor.save(
    _chain text, _sender text, _token text, _saves bigint, _record text, _entries json, _changes json
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    e rpcrotor.entries;
BEGIN
    PERFORM rpcrotor.be_durable();
    UPDATE rpcrotor.accounts SET saves = saves + 1, record = coalesce(_record, record)
    WHERE chain = _chain AND sender = _sender AND token = _token AND saves = _saves AND expires_at > clock_timestamp();
    IF NOT FOUND THEN
        RAISE 'the lease on the account has ended' USING ERRCODE = 'RR001';
    END IF;

    FOR e IN SELECT * FROM json_populate_recordset(NULL::rpcrotor.entries, _entries) LOOP
        UPDATE rpcrotor.entries
        SET version = e.version, sender = e.sender, state = e.state, stage = e.stage, send_by = e.send_by, final_at = e.final_at, record = e.record
        WHERE key = e.key AND sequence = e.sequence AND version = e.version - 1;
        IF NOT FOUND THEN
            RAISE 'the entry was changed meanwhile' USING ERRCODE = 'RR002';
        END IF;
    END LOOP;

    INSERT INTO rpcrotor.new_changes (chain, old_stage, stage, record)
    SELECT _chain, old_stage, stage, record FROM json_populate_recordset(NULL::rpcrotor.new_changes, _changes);
END $$;

-- Gives cursors to the changes that have been committed. One runs at a time.
CREATE FUNCTION rpcrotor.publish() RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    previous bigint;
BEGIN
    IF (SELECT min(id) FROM rpcrotor.new_changes) IS NULL THEN
        RETURN;
    END IF;
    PERFORM rpcrotor.be_durable();
    PERFORM pg_advisory_xact_lock(hashtext('rpcrotor'), 2);
    SELECT greatest(max(cursor), extract(epoch FROM clock_timestamp()) * 1e6) INTO previous FROM rpcrotor.changes;

    WITH taken AS (
        DELETE FROM rpcrotor.new_changes WHERE id = ANY (ARRAY(SELECT id FROM rpcrotor.new_changes ORDER BY id LIMIT 20000)) RETURNING *
    ), steps AS (
        SELECT chain, stage, 1 AS step FROM taken
        UNION ALL
        SELECT chain, old_stage, -1 FROM taken WHERE old_stage IS NOT NULL
    ), counted AS (
        INSERT INTO rpcrotor.counts AS c SELECT chain, stage, sum(step) FROM steps WHERE stage <> 'finished' GROUP BY chain, stage
        ON CONFLICT (chain, stage) DO UPDATE SET entries = c.entries + excluded.entries
    )
    INSERT INTO rpcrotor.changes SELECT previous + row_number() OVER (ORDER BY id), record FROM taken;
END $$;

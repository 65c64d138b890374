--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: keelson; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA keelson;


--
-- Name: apply_writes(bigint, json, text[]); Type: FUNCTION; Schema: keelson; Owner: -
--

CREATE FUNCTION keelson.apply_writes(target bigint, writes json, jsons text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE w record;
BEGIN
  FOR w IN SELECT * FROM ROWS FROM (
    json_to_recordset(writes) AS (
      kind text, seq bigint, id text, parent_id text, type text, custom_type text,
      namespace text, key text, address text),
    unnest(jsons)
  ) AS write (kind, seq, id, parent_id, type, custom_type, namespace, key, address, json) LOOP
    CASE w.kind
    WHEN 'set' THEN
      INSERT INTO session_values VALUES (target, w.seq, w.namespace, w.key, w.address, w.json)
        ON CONFLICT (session, namespace, key) DO UPDATE SET seq = excluded.seq, json = excluded.json;
    WHEN 'delete' THEN
      DELETE FROM session_values WHERE session = target AND namespace = w.namespace AND key = w.key;
    WHEN 'append' THEN
      INSERT INTO list_items VALUES (target, w.seq, w.namespace, w.key, w.address, w.json);
    WHEN 'deleteList' THEN
      DELETE FROM list_items WHERE session = target AND namespace = w.namespace AND key = w.key;
    WHEN 'usage' THEN
      INSERT INTO usage VALUES (target, w.seq, w.id, w.json) ON CONFLICT DO NOTHING;
      IF NOT FOUND THEN RAISE 'usage row % already exists', to_json(w.id) USING ERRCODE = 'KL001'; END IF;
    WHEN 'entry' THEN
      IF w.parent_id IS NOT NULL AND NOT EXISTS (SELECT FROM entries WHERE session = target AND id = w.parent_id) THEN
        RAISE 'the parent % of entry % does not exist', to_json(w.parent_id), to_json(w.id)
          USING ERRCODE = 'KL001';
      END IF;
      INSERT INTO entries VALUES (target, w.seq, w.id, w.parent_id, w.type, w.custom_type, w.json)
        ON CONFLICT DO NOTHING;
      IF NOT FOUND THEN RAISE 'entry % already exists', to_json(w.id) USING ERRCODE = 'KL001'; END IF;
    END CASE;
  END LOOP;
END $$;


--
-- Name: claim_session(text, integer[], text, uuid, bigint); Type: FUNCTION; Schema: keelson; Owner: -
--

CREATE FUNCTION keelson.claim_session(session_id text, spelling integer[], mode text, claimant uuid, new_claim bigint, OUT outcome text, OUT number bigint, OUT last_seq bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
DECLARE holder uuid;
BEGIN
  IF NOT EXISTS (SELECT FROM owners WHERE id = claimant) THEN outcome := 'evicted'; RETURN; END IF;
  LOOP
    SELECT owner INTO holder FROM sessions WHERE id = session_id FOR UPDATE;
    EXIT WHEN FOUND;
    IF mode = 'write' THEN outcome := 'missing'; RETURN; END IF;
    INSERT INTO sessions (id, code_points, owner, claim) VALUES (session_id, spelling, claimant, new_claim)
      ON CONFLICT DO NOTHING RETURNING 'claimed', number, last_seq INTO outcome, number, last_seq;
    IF FOUND THEN RETURN; END IF;
  END LOOP;
  IF mode = 'createNew' THEN outcome := 'exists'; RETURN; END IF;
  -- This and a renewal change the same row, so an owner that has just renewed is never replaced.
  DELETE FROM owners WHERE id = holder AND id <> claimant AND is_dead(owners);
  IF EXISTS (SELECT FROM owners WHERE id = holder) THEN outcome := 'held'; RETURN; END IF;
  UPDATE sessions SET owner = claimant, claim = new_claim, parked_until = '-infinity', missing = NULL
    WHERE id = session_id
    RETURNING 'claimed', number, last_seq INTO outcome, number, last_seq;
END $$;


--
-- Name: commit_writes(bigint, uuid, bigint, bigint, text, json, text[]); Type: FUNCTION; Schema: keelson; Owner: -
--

CREATE FUNCTION keelson.commit_writes(target bigint, holder uuid, held_claim bigint, seq_before bigint, pending_namespace text, writes json, jsons text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
  -- The next sync flushes it.
  SET LOCAL synchronous_commit = off;
  UPDATE sessions SET last_seq = seq_before + cardinality(jsons)
    WHERE number = target AND owner IS NOT DISTINCT FROM holder AND claim = held_claim AND last_seq = seq_before
      AND EXISTS (SELECT FROM owners WHERE id = holder);
  IF NOT FOUND THEN RETURN false; END IF;
  PERFORM apply_writes(target, writes, jsons);
  IF pending_namespace IS NOT NULL THEN
    UPDATE sessions SET pending = NOT pending WHERE number = target
      AND pending <> EXISTS (SELECT FROM session_values WHERE session = target AND namespace = pending_namespace);
  END IF;
  RETURN true;
END $$;


--
-- Name: lock_key(uuid); Type: FUNCTION; Schema: keelson; Owner: -
--

CREATE FUNCTION keelson.lock_key(owner uuid) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN hashtextextended((owner)::text, (0)::bigint);


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: owners; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.owners (
    id uuid NOT NULL,
    lease interval NOT NULL,
    renewed_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);


--
-- Name: is_dead(keelson.owners); Type: FUNCTION; Schema: keelson; Owner: -
--

CREATE FUNCTION keelson.is_dead(owner keelson.owners) RETURNS boolean
    LANGUAGE sql
    RETURN (((GREATEST((owner).renewed_at, pg_postmaster_start_time()) + (owner).lease) < clock_timestamp()) OR (((owner).renewed_at > pg_postmaster_start_time()) AND pg_try_advisory_xact_lock(keelson.lock_key((owner).id))));


--
-- Name: evict_dead_owners(uuid); Type: FUNCTION; Schema: keelson; Owner: -
--

CREATE FUNCTION keelson.evict_dead_owners(spared uuid) RETURNS void
    LANGUAGE sql
    BEGIN ATOMIC
 DELETE FROM keelson.owners
   WHERE (owners.id IN ( SELECT owners_1.id
            FROM keelson.owners owners_1
           WHERE ((owners_1.id IS DISTINCT FROM evict_dead_owners.spared) AND keelson.is_dead(owners_1.*))
          FOR UPDATE OF owners_1 SKIP LOCKED));
END;


--
-- Name: entries; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.entries (
    session bigint NOT NULL,
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    parent_id text COLLATE pg_catalog."C",
    type text NOT NULL,
    custom_type text COLLATE pg_catalog."C",
    json text NOT NULL
);


--
-- Name: keelson_format; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.keelson_format (
    version integer NOT NULL
);


--
-- Name: list_items; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.list_items (
    session bigint NOT NULL,
    seq bigint NOT NULL,
    namespace text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    address text,
    json text NOT NULL
);


--
-- Name: session_numbers; Type: SEQUENCE; Schema: keelson; Owner: -
--

CREATE SEQUENCE keelson.session_numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: session_values; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.session_values (
    session bigint NOT NULL,
    seq bigint NOT NULL,
    namespace text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    address text,
    json text NOT NULL
)
WITH (fillfactor='70');


--
-- Name: sessions; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.sessions (
    number bigint DEFAULT nextval('keelson.session_numbers'::regclass) NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    code_points integer[] NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    last_seq bigint DEFAULT 0 NOT NULL,
    pending boolean DEFAULT false NOT NULL,
    owner uuid,
    claim bigint,
    parked_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    missing text
)
WITH (fillfactor='70');


--
-- Name: usage; Type: TABLE; Schema: keelson; Owner: -
--

CREATE TABLE keelson.usage (
    session bigint NOT NULL,
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    json text NOT NULL
);


--
-- Data for Name: entries; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.entries (session, seq, id, parent_id, type, custom_type, json) FROM stdin;
1	4	01b8dac5-b400-76d1-b944-fb76c1214e91	\N	message	\N	{"id":"01b8dac5-b400-76d1-b944-fb76c1214e91","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"First"},{"type":"image","data":"AAAA","mimeType":"image/png"}],"timestamp":1893456000000}}
1	14	01b8dac5-b400-77ff-9e1b-c59eeef33e0f	01b8dac5-b400-76d1-b944-fb76c1214e91	message	\N	{"id":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f","parentId":"01b8dac5-b400-76d1-b944-fb76c1214e91","timestamp":1893456000000,"type":"message","message":{"role":"assistant","content":[{"type":"thinking","thinking":"Hm"},{"type":"text","text":"Héllo 👋"}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":7,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1893456000000},"startedAt":1893456000000}
1	28	01b8dac5-b400-7187-a2ec-46addc2e5e38	01b8dac5-b400-77ff-9e1b-c59eeef33e0f	message	\N	{"id":"01b8dac5-b400-7187-a2ec-46addc2e5e38","parentId":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Second"}],"timestamp":1893456000000}}
1	39	01b8dac5-b400-7ce2-8dfd-c1ba67d14370	01b8dac5-b400-7187-a2ec-46addc2e5e38	message	\N	{"id":"01b8dac5-b400-7ce2-8dfd-c1ba67d14370","parentId":"01b8dac5-b400-7187-a2ec-46addc2e5e38","timestamp":1893456000000,"type":"message","message":{"role":"assistant","content":[{"type":"thinking","thinking":"Hm"},{"type":"text","text":"Héllo 👋"}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":7,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","timestamp":1893456000000},"startedAt":1893456000000}
1	62	01b8dac5-b400-7240-ad68-1fd0ba3ea41f	01b8dac5-b400-77ff-9e1b-c59eeef33e0f	branch_summary	\N	{"id":"01b8dac5-b400-7240-ad68-1fd0ba3ea41f","parentId":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f","timestamp":1893456000000,"type":"branch_summary","summary":"A summary","fromId":"01b8dac5-b400-7ce2-8dfd-c1ba67d14370"}
1	81	01b8dac5-b400-7663-8b92-f3f31d0f64b2	01b8dac5-b400-7240-ad68-1fd0ba3ea41f	compaction	\N	{"id":"01b8dac5-b400-7663-8b92-f3f31d0f64b2","parentId":"01b8dac5-b400-7240-ad68-1fd0ba3ea41f","timestamp":1893456000000,"type":"compaction","summary":"A summary","retainedTail":[],"tokensBefore":35}
1	92	01b8dac5-b400-7670-8a80-2df140c7ceca	\N	message	\N	{"id":"01b8dac5-b400-7670-8a80-2df140c7ceca","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	94	01b8dac5-b400-78d6-a79e-cd2ec9b6d11b	01b8dac5-b400-7670-8a80-2df140c7ceca	message	\N	{"id":"01b8dac5-b400-78d6-a79e-cd2ec9b6d11b","parentId":"01b8dac5-b400-7670-8a80-2df140c7ceca","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	97	01b8dac5-b400-753b-90e8-22bcb6fb35ff	01b8dac5-b400-78d6-a79e-cd2ec9b6d11b	message	\N	{"id":"01b8dac5-b400-753b-90e8-22bcb6fb35ff","parentId":"01b8dac5-b400-78d6-a79e-cd2ec9b6d11b","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	106	01b8dac5-b400-7f13-bc71-22dc2683faf8	\N	message	\N	{"id":"01b8dac5-b400-7f13-bc71-22dc2683faf8","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	108	01b8dac5-b400-7b17-8a10-9e9163cacb5b	01b8dac5-b400-7f13-bc71-22dc2683faf8	message	\N	{"id":"01b8dac5-b400-7b17-8a10-9e9163cacb5b","parentId":"01b8dac5-b400-7f13-bc71-22dc2683faf8","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	111	01b8dac5-b400-7818-b656-8addcf95b7a3	01b8dac5-b400-7b17-8a10-9e9163cacb5b	message	\N	{"id":"01b8dac5-b400-7818-b656-8addcf95b7a3","parentId":"01b8dac5-b400-7b17-8a10-9e9163cacb5b","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	121	01b8dac5-b400-780d-8469-84c916e30d63	\N	message	\N	{"id":"01b8dac5-b400-780d-8469-84c916e30d63","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	123	01b8dac5-b400-7c71-9973-81e9522c0ae4	01b8dac5-b400-780d-8469-84c916e30d63	message	\N	{"id":"01b8dac5-b400-7c71-9973-81e9522c0ae4","parentId":"01b8dac5-b400-780d-8469-84c916e30d63","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	126	01b8dac5-b400-7786-b0d1-ce17772c3973	01b8dac5-b400-7c71-9973-81e9522c0ae4	message	\N	{"id":"01b8dac5-b400-7786-b0d1-ce17772c3973","parentId":"01b8dac5-b400-7c71-9973-81e9522c0ae4","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	137	01b8dac5-b400-7b08-969e-7f66cd6a87e8	\N	message	\N	{"id":"01b8dac5-b400-7b08-969e-7f66cd6a87e8","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	139	01b8dac5-b400-7596-8ee8-57daba24074d	01b8dac5-b400-7b08-969e-7f66cd6a87e8	message	\N	{"id":"01b8dac5-b400-7596-8ee8-57daba24074d","parentId":"01b8dac5-b400-7b08-969e-7f66cd6a87e8","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	142	01b8dac5-b400-7b20-b795-cb964c9814f2	01b8dac5-b400-7596-8ee8-57daba24074d	message	\N	{"id":"01b8dac5-b400-7b20-b795-cb964c9814f2","parentId":"01b8dac5-b400-7596-8ee8-57daba24074d","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	154	01b8dac5-b400-7692-9a70-b795d6bf1d37	\N	message	\N	{"id":"01b8dac5-b400-7692-9a70-b795d6bf1d37","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	156	01b8dac5-b400-7a6a-90cb-6427c7f015f4	01b8dac5-b400-7692-9a70-b795d6bf1d37	message	\N	{"id":"01b8dac5-b400-7a6a-90cb-6427c7f015f4","parentId":"01b8dac5-b400-7692-9a70-b795d6bf1d37","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	159	01b8dac5-b400-7857-8749-d8a6578985b5	01b8dac5-b400-7a6a-90cb-6427c7f015f4	message	\N	{"id":"01b8dac5-b400-7857-8749-d8a6578985b5","parentId":"01b8dac5-b400-7a6a-90cb-6427c7f015f4","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	169	01b8dac5-b400-7384-b1bb-dc1fb25e1a61	01b8dac5-b400-7857-8749-d8a6578985b5	message	\N	{"id":"01b8dac5-b400-7384-b1bb-dc1fb25e1a61","parentId":"01b8dac5-b400-7857-8749-d8a6578985b5","timestamp":1893456000000,"type":"message","message":{"role":"assistant","content":[],"api":"scripted","provider":"scripted","model":"model","usage":{"input":2,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":2,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"error","timestamp":1893456000000,"errorMessage":"Busy"},"startedAt":1893456000000}
1	176	01b8dac5-b400-7930-82d2-33014edc69c7	\N	message	\N	{"id":"01b8dac5-b400-7930-82d2-33014edc69c7","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	178	01b8dac5-b400-7752-aed5-79ede0aa6341	01b8dac5-b400-7930-82d2-33014edc69c7	message	\N	{"id":"01b8dac5-b400-7752-aed5-79ede0aa6341","parentId":"01b8dac5-b400-7930-82d2-33014edc69c7","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	181	01b8dac5-b400-727c-b892-6d67435a59d8	01b8dac5-b400-7752-aed5-79ede0aa6341	message	\N	{"id":"01b8dac5-b400-727c-b892-6d67435a59d8","parentId":"01b8dac5-b400-7752-aed5-79ede0aa6341","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	191	01b8dac5-b400-7a88-abc3-634c6827ebc1	01b8dac5-b400-727c-b892-6d67435a59d8	message	\N	{"id":"01b8dac5-b400-7a88-abc3-634c6827ebc1","parentId":"01b8dac5-b400-727c-b892-6d67435a59d8","timestamp":1893456000000,"type":"message","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_1_0","name":"look","arguments":{}}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":2,"output":1,"cacheRead":0,"cacheWrite":0,"totalTokens":3,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1893456000000},"startedAt":1893456000000}
1	199	01b8dac5-b400-716b-9554-ff03dc6c81dd	\N	message	\N	{"id":"01b8dac5-b400-716b-9554-ff03dc6c81dd","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	201	01b8dac5-b400-79e8-9ed0-d14e2140c6a4	01b8dac5-b400-716b-9554-ff03dc6c81dd	message	\N	{"id":"01b8dac5-b400-79e8-9ed0-d14e2140c6a4","parentId":"01b8dac5-b400-716b-9554-ff03dc6c81dd","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	204	01b8dac5-b400-7ab7-b4f6-03a430956483	01b8dac5-b400-79e8-9ed0-d14e2140c6a4	message	\N	{"id":"01b8dac5-b400-7ab7-b4f6-03a430956483","parentId":"01b8dac5-b400-79e8-9ed0-d14e2140c6a4","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	214	01b8dac5-b400-7a09-8f23-7fb259968721	01b8dac5-b400-7ab7-b4f6-03a430956483	message	\N	{"id":"01b8dac5-b400-7a09-8f23-7fb259968721","parentId":"01b8dac5-b400-7ab7-b4f6-03a430956483","timestamp":1893456000000,"type":"message","message":{"role":"assistant","content":[],"api":"scripted","provider":"scripted","model":"model","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"deferred","timestamp":1893456000000,"deferred":{"provider":"scripted","modelId":"model","api":"scripted","id":"job-1"}},"startedAt":1893456000000}
1	221	01b8dac5-b400-7de8-816b-22934a5039c9	\N	message	\N	{"id":"01b8dac5-b400-7de8-816b-22934a5039c9","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	223	01b8dac5-b400-7eb5-a533-f74979084e46	01b8dac5-b400-7de8-816b-22934a5039c9	message	\N	{"id":"01b8dac5-b400-7eb5-a533-f74979084e46","parentId":"01b8dac5-b400-7de8-816b-22934a5039c9","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	226	01b8dac5-b400-7951-b752-80a8a55707a9	01b8dac5-b400-7eb5-a533-f74979084e46	message	\N	{"id":"01b8dac5-b400-7951-b752-80a8a55707a9","parentId":"01b8dac5-b400-7eb5-a533-f74979084e46","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	236	01b8dac5-b400-7a87-bf5c-98c87fc7a080	01b8dac5-b400-7951-b752-80a8a55707a9	message	\N	{"id":"01b8dac5-b400-7a87-bf5c-98c87fc7a080","parentId":"01b8dac5-b400-7951-b752-80a8a55707a9","timestamp":1893456000000,"type":"message","message":{"role":"assistant","content":[],"api":"scripted","provider":"scripted","model":"model","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"deferred","timestamp":1893456000000,"deferred":{"provider":"scripted","modelId":"model","api":"scripted","id":"job-2"}},"startedAt":1893456000000}
1	244	01b8dac5-b400-7933-ba18-4525280aaafe	\N	message	\N	{"id":"01b8dac5-b400-7933-ba18-4525280aaafe","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	246	01b8dac5-b400-74eb-9a76-8c74e611abf5	01b8dac5-b400-7933-ba18-4525280aaafe	message	\N	{"id":"01b8dac5-b400-74eb-9a76-8c74e611abf5","parentId":"01b8dac5-b400-7933-ba18-4525280aaafe","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	257	01b8dac5-b400-763f-afa8-f0f1101b8b3d	\N	message	\N	{"id":"01b8dac5-b400-763f-afa8-f0f1101b8b3d","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	259	01b8dac5-b400-711e-9459-59c46087383b	01b8dac5-b400-763f-afa8-f0f1101b8b3d	message	\N	{"id":"01b8dac5-b400-711e-9459-59c46087383b","parentId":"01b8dac5-b400-763f-afa8-f0f1101b8b3d","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	271	01b8dac5-b400-7f62-bef8-dad00218bd3d	\N	message	\N	{"id":"01b8dac5-b400-7f62-bef8-dad00218bd3d","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	273	01b8dac5-b400-7b80-853a-26d748279dd5	01b8dac5-b400-7f62-bef8-dad00218bd3d	message	\N	{"id":"01b8dac5-b400-7b80-853a-26d748279dd5","parentId":"01b8dac5-b400-7f62-bef8-dad00218bd3d","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	286	01b8dac5-b400-7830-bc3c-f5aa2864326e	\N	message	\N	{"id":"01b8dac5-b400-7830-bc3c-f5aa2864326e","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	288	01b8dac5-b400-7b7b-ba95-511866ce1e2e	01b8dac5-b400-7830-bc3c-f5aa2864326e	message	\N	{"id":"01b8dac5-b400-7b7b-ba95-511866ce1e2e","parentId":"01b8dac5-b400-7830-bc3c-f5aa2864326e","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	304	01b8dac5-b400-7312-bf6d-762a550c414a	\N	message	\N	{"id":"01b8dac5-b400-7312-bf6d-762a550c414a","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"One"}],"timestamp":1893456000000}}
1	306	01b8dac5-b400-78a9-9000-f4bf65ec0772	01b8dac5-b400-7312-bf6d-762a550c414a	message	\N	{"id":"01b8dac5-b400-78a9-9000-f4bf65ec0772","parentId":"01b8dac5-b400-7312-bf6d-762a550c414a","timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Two"}],"timestamp":1893456000000}}
1	319	01b8dac5-b400-702a-aa8a-0995762d5156	\N	message	\N	{"id":"01b8dac5-b400-702a-aa8a-0995762d5156","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	335	01b8dac5-b400-778d-8fa3-b6d629accef0	\N	message	\N	{"id":"01b8dac5-b400-778d-8fa3-b6d629accef0","parentId":null,"timestamp":1893456000000,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000000}}
1	348	01b8dac5-b432-7b51-8812-424aeeaa8ce8	\N	message	\N	{"id":"01b8dac5-b432-7b51-8812-424aeeaa8ce8","parentId":null,"timestamp":1893456000050,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000050}}
1	362	01b8dac5-b496-7f25-b70c-54e4623574d3	\N	message	\N	{"id":"01b8dac5-b496-7f25-b70c-54e4623574d3","parentId":null,"timestamp":1893456000150,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000150}}
1	372	01b8dac5-b496-7c3a-962d-751bbbe15167	01b8dac5-b496-7f25-b70c-54e4623574d3	message	\N	{"id":"01b8dac5-b496-7c3a-962d-751bbbe15167","parentId":"01b8dac5-b496-7f25-b70c-54e4623574d3","timestamp":1893456000150,"type":"message","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_1_0","name":"ship","arguments":{}},{"type":"toolCall","id":"call_1_1","name":"charge","arguments":{}},{"type":"toolCall","id":"call_1_2","name":"look","arguments":{}}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":1,"output":2,"cacheRead":0,"cacheWrite":0,"totalTokens":3,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1893456000150},"startedAt":1893456000150}
1	389	01b8dac5-b496-7450-b554-04d857da538a	\N	message	\N	{"id":"01b8dac5-b496-7450-b554-04d857da538a","parentId":null,"timestamp":1893456000150,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000150}}
1	399	01b8dac5-b496-79ab-a88e-fcb8e80152a4	01b8dac5-b496-7450-b554-04d857da538a	message	\N	{"id":"01b8dac5-b496-79ab-a88e-fcb8e80152a4","parentId":"01b8dac5-b496-7450-b554-04d857da538a","timestamp":1893456000150,"type":"message","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_2_0","name":"refund","arguments":{"order":7}}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":1,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":4,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1893456000150},"startedAt":1893456000150}
1	409	01b8dac5-b496-79e3-8d2a-9e7965486131	\N	message	\N	{"id":"01b8dac5-b496-79e3-8d2a-9e7965486131","parentId":null,"timestamp":1893456000150,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Go"}],"timestamp":1893456000150}}
1	419	01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0	01b8dac5-b496-79e3-8d2a-9e7965486131	message	\N	{"id":"01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0","parentId":"01b8dac5-b496-79e3-8d2a-9e7965486131","timestamp":1893456000150,"type":"message","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_3_0","name":"clerk","arguments":{"task":"Refund 8"}}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":1,"output":5,"cacheRead":0,"cacheWrite":0,"totalTokens":6,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1893456000150},"startedAt":1893456000150}
1	429	01b8dac5-b496-7f44-af02-47f194caca28	\N	message	\N	{"id":"01b8dac5-b496-7f44-af02-47f194caca28","parentId":null,"timestamp":1893456000150,"type":"message","message":{"role":"user","content":[{"type":"text","text":"Refund 8"}],"timestamp":1893456000150}}
1	439	01b8dac5-b496-76cb-8933-c08f2d6d4334	01b8dac5-b496-7f44-af02-47f194caca28	message	\N	{"id":"01b8dac5-b496-76cb-8933-c08f2d6d4334","parentId":"01b8dac5-b496-7f44-af02-47f194caca28","timestamp":1893456000150,"type":"message","message":{"role":"assistant","content":[{"type":"toolCall","id":"call_4_0","name":"refund","arguments":{"order":8}}],"api":"scripted","provider":"scripted","model":"model","usage":{"input":4,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":7,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"toolUse","timestamp":1893456000150},"startedAt":1893456000150}
\.


--
-- Data for Name: keelson_format; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.keelson_format (version) FROM stdin;
1
\.


--
-- Data for Name: list_items; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.list_items (session, seq, namespace, key, address, json) FROM stdin;
1	358	keelson.op.frames	01b8dac5-b432-7f5c-90a1-9a115fcdf242	\N	[{"type":"text_delta","contentIndex":0,"delta":"Half an answ"}]
1	449	shop	log	\N	1
1	450	shop	log	\N	2
\.


--
-- Data for Name: owners; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.owners (id, lease, renewed_at) FROM stdin;
\.


--
-- Data for Name: session_values; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.session_values (session, seq, namespace, key, address, json) FROM stdin;
1	2	keelson.lane.pins	main	\N	{}
1	3	keelson.admission	first	\N	{"operationId":"first","lane":"main","kind":"run","startedAt":1893456000000,"fingerprint":"Kv1VjvYQeNCTd3oUgmjVMwNwG9fPu8RRR4ySKx9Nrfg"}
1	83	keelson.lane	main	\N	{"tipId":"01b8dac5-b400-7663-8b92-f3f31d0f64b2","lastOperationId":"shrink"}
1	144	keelson.pending	lane/assistant.effect_pending	\N	"assistant.effect_pending"
1	145	keelson.op.meta	assistant.effect_pending	\N	{"id":"assistant.effect_pending","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7596-8ee8-57daba24074d","kind":"run","promptEntryIds":["01b8dac5-b400-7b20-b795-cb964c9814f2"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	146	keelson.op.capture	assistant.effect_pending	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	44	keelson.result	DVFGLPHIdcRJMOvx7PE8Z	\N	{"operation":"run","runId":"DVFGLPHIdcRJMOvx7PE8Z","kind":"completed","lane":"main","fromTipId":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f","tipId":"01b8dac5-b400-7ce2-8dfd-c1ba67d14370","startedAt":1893456000000,"endedAt":1893456000000,"usage":{"input":7,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"finalEntryId":"01b8dac5-b400-7ce2-8dfd-c1ba67d14370"}
1	45	keelson.pending	result/DVFGLPHIdcRJMOvx7PE8Z	\N	"DVFGLPHIdcRJMOvx7PE8Z"
1	147	keelson.op.tally	assistant.effect_pending	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	19	keelson.result	first	\N	{"operation":"run","runId":"first","kind":"completed","lane":"main","fromTipId":null,"tipId":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f","startedAt":1893456000000,"endedAt":1893456000000,"usage":{"input":7,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"finalEntryId":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f"}
1	52	keelson.admission	back	\N	{"operationId":"back","lane":"main","kind":"navigation","startedAt":1893456000000,"fingerprint":"Gp2RNOp_7yRziyoIb9lslN-BP1zRaaYv3d9CwT5CGWk"}
1	27	keelson.admission	DVFGLPHIdcRJMOvx7PE8Z	\N	{"operationId":"DVFGLPHIdcRJMOvx7PE8Z","lane":"main","kind":"run","startedAt":1893456000000,"fingerprint":""}
1	29	keelson.send	second	\N	{"lane":"main","entryId":"01b8dac5-b400-7187-a2ec-46addc2e5e38","runId":"DVFGLPHIdcRJMOvx7PE8Z"}
1	383	keelson.op.checkpoint	01b8dac5-b496-7b89-b9f9-2ae1a9b0fd97	\N	{"content":[{"type":"text","text":"Card accepted"}]}
1	384	keelson.op.memo	01b8dac5-b496-7aae-b765-0d817b420346/pack	\N	{"value":"pack done"}
1	151	keelson.op.state	assistant.effect_pending	\N	{"at":"assistant.effect_pending","attempt":1,"request":{"responseId":"01b8dac5-b400-75a4-91f3-2ef2340544f2","usageId":"01b8dac5-b400-7a22-8394-c91a436a9900","model":{"provider":"scripted","modelId":"model"},"api":"scripted"},"control":{"status":"running"},"turn":{}}
1	153	keelson.lane.pins	assistant.retry_wait	\N	{}
1	158	keelson.admission	assistant.retry_wait	\N	{"operationId":"assistant.retry_wait","lane":"assistant.retry_wait","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	161	keelson.pending	lane/assistant.retry_wait	\N	"assistant.retry_wait"
1	171	keelson.lane	assistant.retry_wait	\N	{"tipId":"01b8dac5-b400-7384-b1bb-dc1fb25e1a61","operationId":"assistant.retry_wait"}
1	63	keelson.label	01b8dac5-b400-7240-ad68-1fd0ba3ea41f	\N	"Turn"
1	64	keelson.result	back	\N	{"operation":"navigation","runId":"back","kind":"completed","lane":"main","fromTipId":"01b8dac5-b400-7ce2-8dfd-c1ba67d14370","tipId":"01b8dac5-b400-7240-ad68-1fd0ba3ea41f","startedAt":1893456000000,"endedAt":1893456000000,"usage":{"input":132,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":135,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	71	keelson.admission	shrink	\N	{"operationId":"shrink","lane":"main","kind":"compaction","startedAt":1893456000000,"fingerprint":"w-TB_EcYr8cPvUmszj4JZiaqYcpEC95m08sIiED9pYw"}
1	82	keelson.result	shrink	\N	{"operation":"compaction","runId":"shrink","kind":"completed","lane":"main","fromTipId":"01b8dac5-b400-7240-ad68-1fd0ba3ea41f","tipId":"01b8dac5-b400-7663-8b92-f3f31d0f64b2","startedAt":1893456000000,"endedAt":1893456000000,"usage":{"input":172,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":175,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	91	keelson.lane.pins	starting	\N	{}
1	96	keelson.admission	starting	\N	{"operationId":"starting","lane":"starting","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	98	keelson.lane	starting	\N	{"tipId":"01b8dac5-b400-753b-90e8-22bcb6fb35ff","operationId":"starting"}
1	99	keelson.pending	lane/starting	\N	"starting"
1	196	keelson.op.call	01b8dac5-b400-7a88-abc3-634c6827ebc1/0	\N	{"invocationId":"01b8dac5-b400-7eef-8229-4ce0930ed7b4","toolCallId":"call_1_0","toolName":"look","contentIndex":0,"status":"planned"}
1	100	keelson.op.meta	starting	\N	{"id":"starting","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-78d6-a79e-cd2ec9b6d11b","kind":"run","promptEntryIds":["01b8dac5-b400-753b-90e8-22bcb6fb35ff"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	101	keelson.op.capture	starting	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	102	keelson.op.tally	starting	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	103	keelson.op.state	starting	\N	{"at":"starting","control":{"status":"running"},"turn":{}}
1	105	keelson.lane.pins	checkpoint	\N	{}
1	136	keelson.lane.pins	assistant.effect_pending	\N	{}
1	110	keelson.admission	checkpoint	\N	{"operationId":"checkpoint","lane":"checkpoint","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	112	keelson.lane	checkpoint	\N	{"tipId":"01b8dac5-b400-7818-b656-8addcf95b7a3","operationId":"checkpoint"}
1	113	keelson.pending	lane/checkpoint	\N	"checkpoint"
1	114	keelson.op.meta	checkpoint	\N	{"id":"checkpoint","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7b17-8a10-9e9163cacb5b","kind":"run","promptEntryIds":["01b8dac5-b400-7818-b656-8addcf95b7a3"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	115	keelson.op.capture	checkpoint	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	116	keelson.op.tally	checkpoint	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	118	keelson.op.state	checkpoint	\N	{"at":"checkpoint","next":"assistant","control":{"status":"running"},"turn":{}}
1	120	keelson.lane.pins	assistant.ready	\N	{}
1	125	keelson.admission	assistant.ready	\N	{"operationId":"assistant.ready","lane":"assistant.ready","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	127	keelson.lane	assistant.ready	\N	{"tipId":"01b8dac5-b400-7786-b0d1-ce17772c3973","operationId":"assistant.ready"}
1	128	keelson.pending	lane/assistant.ready	\N	"assistant.ready"
1	129	keelson.op.meta	assistant.ready	\N	{"id":"assistant.ready","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7c71-9973-81e9522c0ae4","kind":"run","promptEntryIds":["01b8dac5-b400-7786-b0d1-ce17772c3973"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	130	keelson.op.capture	assistant.ready	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	131	keelson.op.tally	assistant.ready	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	141	keelson.admission	assistant.effect_pending	\N	{"operationId":"assistant.effect_pending","lane":"assistant.effect_pending","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	134	keelson.op.state	assistant.ready	\N	{"at":"assistant.ready","attempt":1,"control":{"status":"running"},"turn":{}}
1	143	keelson.lane	assistant.effect_pending	\N	{"tipId":"01b8dac5-b400-7b20-b795-cb964c9814f2","operationId":"assistant.effect_pending"}
1	162	keelson.op.meta	assistant.retry_wait	\N	{"id":"assistant.retry_wait","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7a6a-90cb-6427c7f015f4","kind":"run","promptEntryIds":["01b8dac5-b400-7857-8749-d8a6578985b5"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	163	keelson.op.capture	assistant.retry_wait	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	172	keelson.op.tally	assistant.retry_wait	\N	{"turns":0,"usage":{"input":2,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":2,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b400-7384-b1bb-dc1fb25e1a61"}
1	173	keelson.op.state	assistant.retry_wait	\N	{"at":"assistant.retry_wait","attempt":2,"notBefore":1893456000000,"control":{"status":"running"},"turn":{}}
1	175	keelson.lane.pins	tools	\N	{}
1	180	keelson.admission	tools	\N	{"operationId":"tools","lane":"tools","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	183	keelson.pending	lane/tools	\N	"tools"
1	184	keelson.op.meta	tools	\N	{"id":"tools","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7752-aed5-79ede0aa6341","kind":"run","promptEntryIds":["01b8dac5-b400-727c-b892-6d67435a59d8"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	185	keelson.op.capture	tools	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	193	keelson.lane	tools	\N	{"tipId":"01b8dac5-b400-7a88-abc3-634c6827ebc1","operationId":"tools"}
1	194	keelson.op.tally	tools	\N	{"turns":1,"usage":{"input":2,"output":1,"cacheRead":0,"cacheWrite":0,"totalTokens":3,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b400-7a88-abc3-634c6827ebc1"}
1	195	keelson.op.state	tools	\N	{"at":"tools","control":{"status":"running"},"turn":{},"responseId":"01b8dac5-b400-7a88-abc3-634c6827ebc1","sequential":false,"callCount":1}
1	198	keelson.lane.pins	deferred.suspended	\N	{}
1	203	keelson.admission	deferred.suspended	\N	{"operationId":"deferred.suspended","lane":"deferred.suspended","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	206	keelson.pending	lane/deferred.suspended	\N	"deferred.suspended"
1	207	keelson.op.meta	deferred.suspended	\N	{"id":"deferred.suspended","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-79e8-9ed0-d14e2140c6a4","kind":"run","promptEntryIds":["01b8dac5-b400-7ab7-b4f6-03a430956483"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	208	keelson.op.capture	deferred.suspended	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	216	keelson.lane	deferred.suspended	\N	{"tipId":"01b8dac5-b400-7a09-8f23-7fb259968721","operationId":"deferred.suspended"}
1	217	keelson.op.tally	deferred.suspended	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b400-7a09-8f23-7fb259968721"}
1	218	keelson.op.state	deferred.suspended	\N	{"at":"deferred.suspended","sourceId":"01b8dac5-b400-7a09-8f23-7fb259968721","handle":{"provider":"scripted","modelId":"model","api":"scripted","id":"job-1"},"poll":0,"control":{"status":"running"},"turn":{}}
1	220	keelson.lane.pins	deferred.effect_pending	\N	{}
1	225	keelson.admission	deferred.effect_pending	\N	{"operationId":"deferred.effect_pending","lane":"deferred.effect_pending","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	228	keelson.pending	lane/deferred.effect_pending	\N	"deferred.effect_pending"
1	229	keelson.op.meta	deferred.effect_pending	\N	{"id":"deferred.effect_pending","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7eb5-a533-f74979084e46","kind":"run","promptEntryIds":["01b8dac5-b400-7951-b752-80a8a55707a9"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	230	keelson.op.capture	deferred.effect_pending	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	238	keelson.lane	deferred.effect_pending	\N	{"tipId":"01b8dac5-b400-7a87-bf5c-98c87fc7a080","operationId":"deferred.effect_pending"}
1	239	keelson.op.tally	deferred.effect_pending	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b400-7a87-bf5c-98c87fc7a080"}
1	241	keelson.op.state	deferred.effect_pending	\N	{"at":"deferred.effect_pending","sourceId":"01b8dac5-b400-7a87-bf5c-98c87fc7a080","handle":{"provider":"scripted","modelId":"model","api":"scripted","id":"job-2"},"poll":0,"request":{"responseId":"01b8dac5-b400-77ca-9694-b6adc49e0d6d","usageId":"01b8dac5-b400-7600-8ae8-5a289c53373d","model":{"provider":"scripted","modelId":"model"},"api":"scripted"},"control":{"status":"running"},"turn":{}}
1	243	keelson.lane.pins	summary.deciding	\N	{}
1	248	keelson.admission	summary.deciding	\N	{"operationId":"summary.deciding","lane":"summary.deciding","kind":"compaction","startedAt":1893456000000,"fingerprint":"eSdRtWXDQqsVMY7gFiXpiILBcjk8ymrom0Z3NgT-OKg"}
1	249	keelson.lane	summary.deciding	\N	{"tipId":"01b8dac5-b400-74eb-9a76-8c74e611abf5","operationId":"summary.deciding"}
1	250	keelson.pending	lane/summary.deciding	\N	"summary.deciding"
1	251	keelson.op.meta	summary.deciding	\N	{"id":"summary.deciding","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-74eb-9a76-8c74e611abf5","kind":"compaction","settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	252	keelson.op.capture	summary.deciding	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	253	keelson.op.tally	summary.deciding	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	254	keelson.op.state	summary.deciding	\N	{"at":"summary.deciding","task":{"goal":{"kind":"compaction","reason":"manual","keepFrom":{"entryId":"01b8dac5-b400-74eb-9a76-8c74e611abf5","offset":0},"tokensBefore":2}},"control":{"status":"running"},"turn":{}}
1	256	keelson.lane.pins	summary.ready	\N	{}
1	261	keelson.admission	summary.ready	\N	{"operationId":"summary.ready","lane":"summary.ready","kind":"navigation","startedAt":1893456000000,"fingerprint":"hJlrPaBf5ffpPBHdCsNfHHtNldodjI19RYJS7Qn7m4I"}
1	262	keelson.lane	summary.ready	\N	{"tipId":"01b8dac5-b400-711e-9459-59c46087383b","operationId":"summary.ready"}
1	263	keelson.pending	lane/summary.ready	\N	"summary.ready"
1	350	keelson.pending	lane/streaming	\N	"streaming"
1	264	keelson.op.meta	summary.ready	\N	{"id":"summary.ready","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-711e-9459-59c46087383b","kind":"navigation","settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	265	keelson.op.capture	summary.ready	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	266	keelson.op.tally	summary.ready	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	268	keelson.op.state	summary.ready	\N	{"at":"summary.ready","task":{"goal":{"kind":"navigation","targetId":null,"ancestorId":null}},"attempt":1,"control":{"status":"running"},"turn":{}}
1	270	keelson.lane.pins	summary.effect_pending	\N	{}
1	275	keelson.admission	summary.effect_pending	\N	{"operationId":"summary.effect_pending","lane":"summary.effect_pending","kind":"compaction","startedAt":1893456000000,"fingerprint":"eSdRtWXDQqsVMY7gFiXpiILBcjk8ymrom0Z3NgT-OKg"}
1	276	keelson.lane	summary.effect_pending	\N	{"tipId":"01b8dac5-b400-7b80-853a-26d748279dd5","operationId":"summary.effect_pending"}
1	277	keelson.pending	lane/summary.effect_pending	\N	"summary.effect_pending"
1	278	keelson.op.meta	summary.effect_pending	\N	{"id":"summary.effect_pending","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7b80-853a-26d748279dd5","kind":"compaction","settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	279	keelson.op.capture	summary.effect_pending	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	280	keelson.op.tally	summary.effect_pending	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	283	keelson.op.state	summary.effect_pending	\N	{"at":"summary.effect_pending","task":{"goal":{"kind":"compaction","reason":"manual","keepFrom":{"entryId":"01b8dac5-b400-7b80-853a-26d748279dd5","offset":0},"tokensBefore":2}},"attempt":1,"control":{"status":"running"},"turn":{}}
1	285	keelson.lane.pins	summary.retry_wait	\N	{}
1	290	keelson.admission	summary.retry_wait	\N	{"operationId":"summary.retry_wait","lane":"summary.retry_wait","kind":"compaction","startedAt":1893456000000,"fingerprint":"eSdRtWXDQqsVMY7gFiXpiILBcjk8ymrom0Z3NgT-OKg"}
1	291	keelson.lane	summary.retry_wait	\N	{"tipId":"01b8dac5-b400-7b7b-ba95-511866ce1e2e","operationId":"summary.retry_wait"}
1	292	keelson.pending	lane/summary.retry_wait	\N	"summary.retry_wait"
1	391	keelson.pending	lane/approval	\N	"approval"
1	293	keelson.op.meta	summary.retry_wait	\N	{"id":"summary.retry_wait","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-7b7b-ba95-511866ce1e2e","kind":"compaction","settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	294	keelson.op.capture	summary.retry_wait	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	300	keelson.op.tally	summary.retry_wait	\N	{"turns":0,"usage":{"input":127,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":127,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	301	keelson.op.state	summary.retry_wait	\N	{"at":"summary.retry_wait","task":{"goal":{"kind":"compaction","reason":"manual","keepFrom":{"entryId":"01b8dac5-b400-7b7b-ba95-511866ce1e2e","offset":0},"tokensBefore":2}},"attempt":2,"notBefore":1893456000000,"control":{"status":"running"},"turn":{}}
1	303	keelson.lane.pins	navigation.ready_to_commit	\N	{}
1	308	keelson.admission	navigation.ready_to_commit	\N	{"operationId":"navigation.ready_to_commit","lane":"navigation.ready_to_commit","kind":"navigation","startedAt":1893456000000,"fingerprint":"xHe02jDPIDL5JSnEYpBoiyv5ZyVmkduv97I4vwUFfUk"}
1	309	keelson.lane	navigation.ready_to_commit	\N	{"tipId":"01b8dac5-b400-78a9-9000-f4bf65ec0772","operationId":"navigation.ready_to_commit"}
1	310	keelson.pending	lane/navigation.ready_to_commit	\N	"navigation.ready_to_commit"
1	311	keelson.op.meta	navigation.ready_to_commit	\N	{"id":"navigation.ready_to_commit","startedAt":1893456000000,"fromTipId":"01b8dac5-b400-78a9-9000-f4bf65ec0772","kind":"navigation","settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	312	keelson.op.capture	navigation.ready_to_commit	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	313	keelson.op.tally	navigation.ready_to_commit	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	314	keelson.op.state	navigation.ready_to_commit	\N	{"at":"navigation.ready_to_commit","targetId":null,"control":{"status":"running"},"turn":{}}
1	317	keelson.lane.pins	inbox	\N	{"thinkingLevel":"low"}
1	318	keelson.admission	inbox	\N	{"operationId":"inbox","lane":"inbox","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	320	keelson.lane	inbox	\N	{"tipId":"01b8dac5-b400-702a-aa8a-0995762d5156","operationId":"inbox"}
1	321	keelson.pending	lane/inbox	\N	"inbox"
1	322	keelson.op.meta	inbox	\N	{"id":"inbox","startedAt":1893456000000,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b400-702a-aa8a-0995762d5156"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	323	keelson.op.capture	inbox	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"low","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	324	keelson.op.tally	inbox	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	325	keelson.op.state	inbox	\N	{"at":"starting","control":{"status":"running"},"turn":{}}
1	326	keelson.inbox	"inbox"/01b8dac5-b400-78ce-9556-972e7c650a19	\N	{"entryId":"01b8dac5-b400-78ce-9556-972e7c650a19","kind":"steer","body":{"type":"message","message":{"role":"user","content":[{"type":"text","text":"Steer"}],"timestamp":1893456000000}},"bytes":113}
1	327	keelson.inbox	"inbox"/01b8dac5-b400-7d0a-a2ce-a373ec6b5647	\N	{"entryId":"01b8dac5-b400-7d0a-a2ce-a373ec6b5647","kind":"followUp","body":{"type":"message","message":{"role":"user","content":[{"type":"text","text":"Follow up"}],"timestamp":1893456000000}},"bytes":117}
1	328	keelson.inbox	"inbox"/01b8dac5-b400-7343-b05f-127d23e0bce8	\N	{"entryId":"01b8dac5-b400-7343-b05f-127d23e0bce8","kind":"nextRun","body":{"type":"message","message":{"role":"user","content":[{"type":"text","text":"Next run"}],"timestamp":1893456000000}},"bytes":116}
1	329	keelson.inbox	"inbox"/01b8dac5-b400-74f2-9f25-32bc7ca51f75	\N	{"entryId":"01b8dac5-b400-74f2-9f25-32bc7ca51f75","kind":"write","body":{"type":"custom","customType":"note","data":{"n":1}},"bytes":52}
1	330	keelson.send	queued	\N	{"lane":"inbox","entryId":"01b8dac5-b400-7af2-ae73-74242b5b78c4"}
1	331	keelson.inbox	"inbox"/01b8dac5-b400-7af2-ae73-74242b5b78c4	\N	{"entryId":"01b8dac5-b400-7af2-ae73-74242b5b78c4","kind":"followUp","body":{"type":"message","message":{"role":"user","content":[{"type":"text","text":"Sent"}],"timestamp":1893456000000}},"bytes":112,"sendId":"queued"}
1	333	keelson.lane.pins	aborting	\N	{}
1	334	keelson.admission	aborting	\N	{"operationId":"aborting","lane":"aborting","kind":"run","startedAt":1893456000000,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	336	keelson.lane	aborting	\N	{"tipId":"01b8dac5-b400-778d-8fa3-b6d629accef0","operationId":"aborting"}
1	337	keelson.pending	lane/aborting	\N	"aborting"
1	338	keelson.op.meta	aborting	\N	{"id":"aborting","startedAt":1893456000000,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b400-778d-8fa3-b6d629accef0"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	339	keelson.op.capture	aborting	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	340	keelson.op.tally	aborting	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	344	keelson.op.state	aborting	\N	{"at":"starting","control":{"status":"cancel_requested","drained":{"steer":[{"entryId":"01b8dac5-b400-705b-91e5-3c8fc6ea7621","message":{"role":"user","content":[{"type":"text","text":"Drained"}],"timestamp":1893456000000}}],"followUp":[]}},"turn":{}}
1	346	keelson.lane.pins	streaming	\N	{}
1	347	keelson.admission	streaming	\N	{"operationId":"streaming","lane":"streaming","kind":"run","startedAt":1893456000050,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	349	keelson.lane	streaming	\N	{"tipId":"01b8dac5-b432-7b51-8812-424aeeaa8ce8","operationId":"streaming"}
1	351	keelson.op.meta	streaming	\N	{"id":"streaming","startedAt":1893456000050,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b432-7b51-8812-424aeeaa8ce8"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	352	keelson.op.capture	streaming	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	353	keelson.op.tally	streaming	\N	{"turns":0,"usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0}
1	381	keelson.op.call	01b8dac5-b496-7c3a-962d-751bbbe15167/1	\N	{"invocationId":"01b8dac5-b496-7b89-b9f9-2ae1a9b0fd97","toolCallId":"call_1_1","toolName":"charge","contentIndex":1,"status":"effect_pending","args":{},"startedAt":1893456000150,"replay":"never","replays":0}
1	401	keelson.lane	approval	\N	{"tipId":"01b8dac5-b496-79ab-a88e-fcb8e80152a4","operationId":"approval"}
1	357	keelson.op.state	streaming	\N	{"at":"assistant.effect_pending","attempt":1,"request":{"responseId":"01b8dac5-b432-7f5c-90a1-9a115fcdf242","usageId":"01b8dac5-b432-7017-907a-951dcc2cecbb","model":{"provider":"scripted","modelId":"model"},"api":"scripted"},"control":{"status":"running"},"turn":{}}
1	360	keelson.lane.pins	batch	\N	{}
1	361	keelson.admission	batch	\N	{"operationId":"batch","lane":"batch","kind":"run","startedAt":1893456000150,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	385	keelson.op.call	01b8dac5-b496-7c3a-962d-751bbbe15167/2	\N	{"invocationId":"01b8dac5-b496-7d84-879f-63f803aede92","toolCallId":"call_1_2","toolName":"look","contentIndex":2,"status":"outcome_ready","result":{"type":"message","message":{"role":"toolResult","toolCallId":"call_1_2","toolName":"look","content":[{"type":"text","text":"look done"}],"isError":false,"timestamp":1893456000150},"startedAt":1893456000150}}
1	364	keelson.pending	lane/batch	\N	"batch"
1	365	keelson.op.meta	batch	\N	{"id":"batch","startedAt":1893456000150,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b496-7f25-b70c-54e4623574d3"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	366	keelson.op.capture	batch	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	387	keelson.lane.pins	approval	\N	{}
1	388	keelson.admission	approval	\N	{"operationId":"approval","lane":"approval","kind":"run","startedAt":1893456000150,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	374	keelson.lane	batch	\N	{"tipId":"01b8dac5-b496-7c3a-962d-751bbbe15167","operationId":"batch"}
1	375	keelson.op.tally	batch	\N	{"turns":1,"usage":{"input":1,"output":2,"cacheRead":0,"cacheWrite":0,"totalTokens":3,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b496-7c3a-962d-751bbbe15167"}
1	376	keelson.op.state	batch	\N	{"at":"tools","control":{"status":"running"},"turn":{},"responseId":"01b8dac5-b496-7c3a-962d-751bbbe15167","sequential":false,"callCount":3}
1	380	keelson.op.call	01b8dac5-b496-7c3a-962d-751bbbe15167/0	\N	{"invocationId":"01b8dac5-b496-7aae-b765-0d817b420346","toolCallId":"call_1_0","toolName":"ship","contentIndex":0,"status":"effect_pending","args":{},"startedAt":1893456000150,"replay":"safe","replays":0}
1	392	keelson.op.meta	approval	\N	{"id":"approval","startedAt":1893456000150,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b496-7450-b554-04d857da538a"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	393	keelson.op.capture	approval	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	445	keelson.op.tally	subagent	\N	{"turns":1,"usage":{"input":5,"output":8,"cacheRead":0,"cacheWrite":0,"totalTokens":13,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0"}
1	402	keelson.op.tally	approval	\N	{"turns":1,"usage":{"input":1,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":4,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b496-79ab-a88e-fcb8e80152a4"}
1	403	keelson.op.state	approval	\N	{"at":"tools","control":{"status":"running"},"turn":{},"responseId":"01b8dac5-b496-79ab-a88e-fcb8e80152a4","sequential":false,"callCount":1}
1	405	keelson.op.call	01b8dac5-b496-79ab-a88e-fcb8e80152a4/0	\N	{"invocationId":"01b8dac5-b496-77c0-b907-e548b244f0e3","toolCallId":"call_2_0","toolName":"refund","contentIndex":0,"status":"awaiting_approval","args":{"order":7}}
1	407	keelson.lane.pins	subagent	\N	{}
1	408	keelson.admission	subagent	\N	{"operationId":"subagent","lane":"subagent","kind":"run","startedAt":1893456000150,"fingerprint":"dGXWDHWeW8umkpw3GfE2pG7X6hukAPgVdpiiX7drkYU"}
1	411	keelson.pending	lane/subagent	\N	"subagent"
1	412	keelson.op.meta	subagent	\N	{"id":"subagent","startedAt":1893456000150,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b496-79e3-8d2a-9e7965486131"],"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	413	keelson.op.capture	subagent	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["look","ship","charge","refund","clerk"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	421	keelson.lane	subagent	\N	{"tipId":"01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0","operationId":"subagent"}
1	423	keelson.op.state	subagent	\N	{"at":"tools","control":{"status":"running"},"turn":{},"responseId":"01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0","sequential":false,"callCount":1}
1	427	keelson.lane.pins	clerk/01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"profile":"clerk"}
1	428	keelson.admission	01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"operationId":"01b8dac5-b496-7895-a0f9-f59fbde3be8d","lane":"clerk/01b8dac5-b496-7895-a0f9-f59fbde3be8d","kind":"run","startedAt":1893456000150,"fingerprint":"-2nTnr2wDuhTJ5CUhBi0Exp_-UX0G0Scwml3-Tuz9fk"}
1	431	keelson.pending	lane/clerk/01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	"01b8dac5-b496-7895-a0f9-f59fbde3be8d"
1	432	keelson.op.meta	01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"id":"01b8dac5-b496-7895-a0f9-f59fbde3be8d","startedAt":1893456000150,"fromTipId":null,"kind":"run","promptEntryIds":["01b8dac5-b496-7f44-af02-47f194caca28"],"parent":{"lane":"subagent","invocationId":"01b8dac5-b496-7895-a0f9-f59fbde3be8d"},"outbox":true,"settings":{"steeringMode":"all","followUpMode":"all","toolExecution":"parallel","limits":{"maxTurns":500,"streamIdleMs":300000,"abortGraceMs":5000,"maxParallelTools":16},"compaction":{"enabled":true,"reserveTokens":16384,"keepRecentTokens":1}}}
1	433	keelson.op.capture	01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"model":{"provider":"scripted","modelId":"model"},"thinkingLevel":"off","activeToolNames":["refund"],"streamOptions":{},"retry":{"maxAttempts":5,"baseDelayMs":0,"maxDelayMs":60000}}
1	441	keelson.lane	clerk/01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"tipId":"01b8dac5-b496-76cb-8933-c08f2d6d4334","operationId":"01b8dac5-b496-7895-a0f9-f59fbde3be8d"}
1	442	keelson.op.tally	01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"turns":1,"usage":{"input":4,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":7,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"reminders":0,"lastResponseId":"01b8dac5-b496-76cb-8933-c08f2d6d4334"}
1	443	keelson.op.state	01b8dac5-b496-7895-a0f9-f59fbde3be8d	\N	{"at":"tools","control":{"status":"running"},"turn":{},"responseId":"01b8dac5-b496-76cb-8933-c08f2d6d4334","sequential":false,"callCount":1}
1	446	keelson.op.call	01b8dac5-b496-76cb-8933-c08f2d6d4334/0	\N	{"invocationId":"01b8dac5-b496-7c54-9852-6c305bd433a7","toolCallId":"call_4_0","toolName":"refund","contentIndex":0,"status":"awaiting_approval","args":{"order":8}}
1	447	keelson.op.call	01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0/0	\N	{"invocationId":"01b8dac5-b496-7895-a0f9-f59fbde3be8d","toolCallId":"call_3_0","toolName":"clerk","contentIndex":0,"status":"effect_pending","args":{"task":"Refund 8"},"startedAt":1893456000150,"replay":"safe","replays":0,"suspended":true}
1	448	shop	cart	\N	{"items":["a\\u0000b"]}
\.


--
-- Data for Name: sessions; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.sessions (number, id, code_points, created_at, last_seq, pending, owner, claim, parked_until, missing) FROM stdin;
1	Sample	{83,97,109,112,108,101}	2027-01-01 00:23:51.190193+00	450	t	\N	\N	-infinity	\N
\.


--
-- Data for Name: usage; Type: TABLE DATA; Schema: keelson; Owner: -
--

COPY keelson.usage (session, seq, id, json) FROM stdin;
1	15	01b8dac5-b400-70aa-bd32-8dc528cba4ef	{"id":"01b8dac5-b400-70aa-bd32-8dc528cba4ef","timestamp":1893456000000,"lane":"main","runId":"first","source":"assistant","entryId":"01b8dac5-b400-77ff-9e1b-c59eeef33e0f","usage":{"input":7,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	40	01b8dac5-b400-7e1f-a385-9ef72a53120d	{"id":"01b8dac5-b400-7e1f-a385-9ef72a53120d","timestamp":1893456000000,"lane":"main","runId":"DVFGLPHIdcRJMOvx7PE8Z","source":"assistant","entryId":"01b8dac5-b400-7ce2-8dfd-c1ba67d14370","usage":{"input":7,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	61	01b8dac5-b400-7140-922d-0b17763924b1	{"id":"01b8dac5-b400-7140-922d-0b17763924b1","timestamp":1893456000000,"lane":"main","runId":"back","source":"summary","usage":{"input":132,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":135,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	80	01b8dac5-b400-77d7-bc8d-d589e1464da4	{"id":"01b8dac5-b400-77d7-bc8d-d589e1464da4","timestamp":1893456000000,"lane":"main","runId":"shrink","source":"summary","usage":{"input":172,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":175,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	170	01b8dac5-b400-78bb-aac9-189c67386af1	{"id":"01b8dac5-b400-78bb-aac9-189c67386af1","timestamp":1893456000000,"lane":"assistant.retry_wait","runId":"assistant.retry_wait","source":"assistant","entryId":"01b8dac5-b400-7384-b1bb-dc1fb25e1a61","usage":{"input":2,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":2,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	192	01b8dac5-b400-7537-8b11-179ff1d57eb7	{"id":"01b8dac5-b400-7537-8b11-179ff1d57eb7","timestamp":1893456000000,"lane":"tools","runId":"tools","source":"assistant","entryId":"01b8dac5-b400-7a88-abc3-634c6827ebc1","usage":{"input":2,"output":1,"cacheRead":0,"cacheWrite":0,"totalTokens":3,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	215	01b8dac5-b400-76b8-a702-61f8b665b6a6	{"id":"01b8dac5-b400-76b8-a702-61f8b665b6a6","timestamp":1893456000000,"lane":"deferred.suspended","runId":"deferred.suspended","source":"assistant","entryId":"01b8dac5-b400-7a09-8f23-7fb259968721","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	237	01b8dac5-b400-7221-8fc8-401ef35317b5	{"id":"01b8dac5-b400-7221-8fc8-401ef35317b5","timestamp":1893456000000,"lane":"deferred.effect_pending","runId":"deferred.effect_pending","source":"assistant","entryId":"01b8dac5-b400-7a87-bf5c-98c87fc7a080","usage":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":0,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	299	01b8dac5-b400-7eff-b5e2-7d24237ccbb0	{"id":"01b8dac5-b400-7eff-b5e2-7d24237ccbb0","timestamp":1893456000000,"lane":"summary.retry_wait","runId":"summary.retry_wait","source":"summary","usage":{"input":127,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":127,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	373	01b8dac5-b496-7730-91db-28e91303826c	{"id":"01b8dac5-b496-7730-91db-28e91303826c","timestamp":1893456000150,"lane":"batch","runId":"batch","source":"assistant","entryId":"01b8dac5-b496-7c3a-962d-751bbbe15167","usage":{"input":1,"output":2,"cacheRead":0,"cacheWrite":0,"totalTokens":3,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	400	01b8dac5-b496-7638-aa91-a95324a93ee0	{"id":"01b8dac5-b496-7638-aa91-a95324a93ee0","timestamp":1893456000150,"lane":"approval","runId":"approval","source":"assistant","entryId":"01b8dac5-b496-79ab-a88e-fcb8e80152a4","usage":{"input":1,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":4,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	420	01b8dac5-b496-7702-9050-90c33e7e9c4b	{"id":"01b8dac5-b496-7702-9050-90c33e7e9c4b","timestamp":1893456000150,"lane":"subagent","runId":"subagent","source":"assistant","entryId":"01b8dac5-b496-7a3a-9e0e-e9f5d8e89bf0","usage":{"input":1,"output":5,"cacheRead":0,"cacheWrite":0,"totalTokens":6,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
1	440	01b8dac5-b496-786d-b478-1ea3b3b570c2	{"id":"01b8dac5-b496-786d-b478-1ea3b3b570c2","timestamp":1893456000150,"lane":"clerk/01b8dac5-b496-7895-a0f9-f59fbde3be8d","runId":"01b8dac5-b496-7895-a0f9-f59fbde3be8d","source":"assistant","entryId":"01b8dac5-b496-76cb-8933-c08f2d6d4334","usage":{"input":4,"output":3,"cacheRead":0,"cacheWrite":0,"totalTokens":7,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}
\.


--
-- Name: session_numbers; Type: SEQUENCE SET; Schema: keelson; Owner: -
--

SELECT pg_catalog.setval('keelson.session_numbers', 1, true);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (session, id);


--
-- Name: entries entries_session_seq_key; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.entries
    ADD CONSTRAINT entries_session_seq_key UNIQUE (session, seq);


--
-- Name: list_items list_items_pkey; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.list_items
    ADD CONSTRAINT list_items_pkey PRIMARY KEY (session, namespace, key, seq);


--
-- Name: owners owners_pkey; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (id);


--
-- Name: session_values session_values_pkey; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.session_values
    ADD CONSTRAINT session_values_pkey PRIMARY KEY (session, namespace, key);


--
-- Name: sessions sessions_id_key; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.sessions
    ADD CONSTRAINT sessions_id_key UNIQUE (id);


--
-- Name: sessions sessions_pkey; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (number);


--
-- Name: usage usage_pkey; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (session, id);


--
-- Name: usage usage_session_seq_key; Type: CONSTRAINT; Schema: keelson; Owner: -
--

ALTER TABLE ONLY keelson.usage
    ADD CONSTRAINT usage_session_seq_key UNIQUE (session, seq);


--
-- Name: sessions_by_owner; Type: INDEX; Schema: keelson; Owner: -
--

CREATE INDEX sessions_by_owner ON keelson.sessions USING btree (owner) WHERE (owner IS NOT NULL);


--
-- Name: sessions_by_parking; Type: INDEX; Schema: keelson; Owner: -
--

CREATE INDEX sessions_by_parking ON keelson.sessions USING btree (parked_until) WHERE pending;


--
-- Name: sessions_in_order; Type: INDEX; Schema: keelson; Owner: -
--

CREATE INDEX sessions_in_order ON keelson.sessions USING btree (pending, (code_points[1:64]));


--
-- PostgreSQL database dump complete
--



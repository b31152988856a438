-- Views in the schema `store` are internal. The rest are public, and columns.toml describes them.

-- Every cell that was ever planned or merged. Among listed cells that repeat each other, `rank` is 1 for the
-- one in the results: the local one, else the first merged.
CREATE OR REPLACE VIEW store.all_cells AS
WITH cells AS (
    SELECT * FROM store.cell
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY NOT current, origin IS NOT NULL, arrival) = 1
), joined AS (
    SELECT c.key AS cell, c.task AS task_key, c.method AS method_key, c.evaluation, c.seed, c.track, c.arrival,
        c.current, c.origin IS NULL AS is_local, coalesce(e.origin, c.origin) AS origin, t.suite, t.study, t.target,
        t.identity AS task, t.stand_in, m.method, m.variant, m.classifier, m.control_adapter,
        m.adapts, e.status, e.adapted, e.scores_hash,
        -- Any origin's record counts, so that names do not depend on the order of merges.
        c.method IN (SELECT key FROM store.method WHERE has_suffix) AS has_suffix
    FROM cells c
    JOIN store.task t ON t.key = c.task AND t.current
    JOIN store.method m ON m.key = c.method AND m.current
    LEFT JOIN store.evaluation e ON e.key = c.evaluation AND e.current
), listed AS (
    -- Stand-ins give way to a study's real results, wherever those were computed.
    SELECT *, current AND NOT (
        stand_in AND bool_or(current AND NOT stand_in) OVER (PARTITION BY suite, study)
    ) AS is_listed FROM joined
), variants AS (
    SELECT suite, study, method, variant, bool_or(is_local) AS is_local,
        bool_and(has_suffix) AS has_suffix
    FROM listed WHERE is_listed GROUP BY suite, study, method, variant
), names AS (
    -- Where methods with other parameters or code share a name, each merged one gets a suffix.
    SELECT suite, study, method, variant, NOT is_local AND (
        has_suffix OR count(*) FILTER (is_local OR NOT has_suffix) OVER (PARTITION BY suite, study, method) > 1
    ) AS has_suffix FROM variants
), ranked AS (
    SELECT cell, task_key, method_key, evaluation, seed, track, origin, task, is_listed,
        coalesce(is_listed AND names.has_suffix, false) AS has_suffix,
        row_number() OVER (
            PARTITION BY is_listed, suite, study, task, method, variant, seed
            ORDER BY status IS NULL, origin IS NOT NULL, status DESC, arrival, cell
        ) AS rank,
        CASE WHEN adapts AND NOT control_adapter AND scores_hash IS NOT NULL THEN NOT adapted OR bool_or(
            control_adapter
        ) OVER (PARTITION BY is_listed, suite, study, target, classifier, seed, scores_hash) END AS unadapted
    FROM listed LEFT JOIN names USING (suite, study, method, variant)
)
SELECT r.*, m.method || CASE WHEN r.has_suffix THEN '~' || left(m.variant, 6) ELSE '' END AS method,
    t.* EXCLUDE (key, identity, origin, arrival, current),
    m.* EXCLUDE (key, identity, method, variant, has_suffix, origin, arrival, current),
    e.* EXCLUDE (key, origin, arrival, current)
FROM ranked r
JOIN store.task t ON t.key = r.task_key AND t.current
JOIN store.method m ON m.key = r.method_key AND m.current
LEFT JOIN store.evaluation e ON e.key = r.evaluation AND e.current;

CREATE OR REPLACE VIEW store.planned AS
SELECT * FROM store.all_cells WHERE is_listed AND rank = 1;

CREATE OR REPLACE VIEW store.cells AS
SELECT * FROM store.planned WHERE status IS NOT NULL;

CREATE OR REPLACE VIEW store.all_results AS
SELECT suite, study, scenario, source, target, fold, budget, budget_unit, split, setting, mapper, method,
    classifier, adapter, selector, parameters, scaling, threshold_rule, fit, track, seed, status, error,
    n_train, n_test, prevalence, seen_share, roc_auc, average_precision, ap_lift, tpr_at_1pct_fpr, ece,
    accuracy, "precision", recall, f1, f1_macro, mcc, fpr, tn, fp, fn, tp, selected_epoch, threshold,
    alert_rate, alerts_per_day, source_roc_auc, source_ece, oracle_epoch, oracle_roc_auc, regret, synthetic,
    assume_benign,
    nullif(concat_ws('; ', nullif(array_to_string(caveats, '; '), ''),
        CASE WHEN unadapted THEN 'unadapted: the adapter changed no score' END), '') AS caveats,
    origin, task, cell, strategy, labels_used, unadapted, scoring_seconds, is_listed
FROM store.all_cells WHERE status IS NOT NULL AND (rank = 1 OR NOT is_listed);

CREATE OR REPLACE VIEW results AS
SELECT * EXCLUDE (is_listed) FROM store.all_results WHERE is_listed;

CREATE OR REPLACE VIEW history AS
SELECT * EXCLUDE (is_listed) FROM store.all_results WHERE NOT is_listed;

-- Each study's plugin metrics. Where one label has several definitions, the local or first one counts.
CREATE OR REPLACE VIEW store.metric_definitions AS
SELECT suite, study, d.label, d.config, d.parameters, d.title, d.greater_is_better, d.low, d.high
FROM (SELECT suite, study, origin, arrival, unnest(plugin_metrics) AS d FROM store.study)
QUALIFY row_number() OVER (PARTITION BY suite, study, d.label ORDER BY origin IS NOT NULL, arrival) = 1;

CREATE OR REPLACE VIEW store.plugin_metrics AS
SELECT c.cell, d.label AS metric, v.key, v.value, v.jackknife
FROM store.cells c JOIN store.metric_definitions d USING (suite, study)
JOIN store.metric_value v ON v.evaluation = c.evaluation AND v.config = d.config AND v.current
WHERE c.status = 'ok';

CREATE OR REPLACE VIEW metrics AS
WITH metric_values AS (
    SELECT cell,
        unnest(['roc_auc', 'average_precision', 'ap_lift', 'tpr_at_1pct_fpr', 'ece', 'accuracy', 'precision',
            'recall', 'f1', 'f1_macro', 'mcc', 'fpr']) AS metric,
        unnest([roc_auc, average_precision, ap_lift, tpr_at_1pct_fpr, ece, accuracy, "precision", recall, f1,
            f1_macro, mcc, fpr]) AS value
    FROM store.cells WHERE status = 'ok'
    UNION ALL
    SELECT cell, metric, value FROM store.plugin_metrics
)
SELECT suite, study, scenario, source, target, fold, budget, split, setting, method, track, seed, metric, value,
    synthetic, cell
FROM store.cells JOIN metric_values USING (cell);

CREATE OR REPLACE VIEW operating_points AS
SELECT suite, study, scenario, source, target, fold, budget, split, setting, method, track, seed,
    p.rule AS threshold_rule, p.threshold, p.alerts, p.alerts / n_test AS alert_rate, p.tn, p.fp, p.fn, p.tp,
    p.fp / nullif(p.fp + p.tn, 0) AS fpr, p.tp / nullif(p.tp + p.fn, 0) AS recall,
    CASE WHEN p.tp + p.fn > 0 THEN 2 * p.tp / (2 * p.tp + p.fp + p.fn) END AS f1,
    p.source_tn, p.source_fp, p.source_fn, p.source_tp, synthetic, assume_benign, cell
FROM (SELECT *, unnest(operating_points) AS p FROM store.cells);

CREATE OR REPLACE VIEW family_recall AS
SELECT suite, study, scenario, source, target, fold, budget, split, setting, method, track, seed,
    f.family, f.support, f.caught / f.support AS recall, synthetic, cell
FROM (SELECT *, unnest(families) AS f FROM store.cells);

CREATE OR REPLACE VIEW confusion AS
SELECT suite, study, scenario, source, target, fold, budget, split, setting, method, track, seed,
    entry.true_family, entry.predicted_family, entry.count, synthetic, cell
FROM (SELECT *, unnest(confusion) AS entry FROM store.cells);

CREATE OR REPLACE VIEW family_scores AS
WITH entries AS (
    SELECT * EXCLUDE (true_family, predicted_family, count), unnest([true_family, predicted_family]) AS family,
        unnest([count, 0]) AS actual, unnest([0, count]) AS predicted,
        unnest([count * (true_family = predicted_family)::INTEGER, 0]) AS correct
    FROM confusion
)
SELECT * EXCLUDE (actual, predicted, correct), sum(actual)::BIGINT AS support,
    sum(correct) / nullif(sum(predicted), 0) AS "precision", sum(correct) / nullif(sum(actual), 0) AS recall,
    2 * sum(correct) / sum(actual + predicted) AS f1
FROM entries GROUP BY ALL;

CREATE OR REPLACE VIEW micro_fpr AS
SELECT suite, study, source, target, split, setting, method, track, threshold_rule, seed, count(*) AS folds,
    sum(fp)::BIGINT AS fp, sum(tn)::BIGINT AS tn,
    CASE WHEN count(*) FILTER (status = 'ok') = max(count(*)) OVER (
        PARTITION BY suite, study, scenario, split, setting, store.planned.datasets
    ) THEN sum(fp) / nullif(sum(fp + tn), 0) END AS micro_fpr,
    synthetic, assume_benign
FROM store.planned WHERE fold_kind = 'capture'
GROUP BY suite, study, scenario, source, target, split, setting, method, track, threshold_rule, seed, synthetic,
    assume_benign, store.planned.datasets;

CREATE OR REPLACE VIEW fits AS
SELECT key, method, parameters, trained_on, seed, parent, n_train, seconds, peak_memory_mb, device, threads,
    versions, hardware, origin, model_bytes, source_hash
FROM store.fit WHERE current;

CREATE OR REPLACE VIEW epochs AS
WITH fit_epochs AS (
    SELECT key AS fit, method, trained_on, seed, unnest(epochs) AS e FROM store.fit WHERE current
), oracle AS (
    SELECT DISTINCT target, fold, t.fit, t.epoch, t.roc_auc, t.average_precision
    FROM (SELECT target, fold, unnest(target_epochs) AS t FROM store.cells)
)
SELECT fit_epochs.fit, method, trained_on, seed, e.epoch, e.loss, e.penalty, e.source_roc_auc,
    e.source_average_precision, e.domain_accuracy, e.records, target, fold,
    roc_auc AS target_roc_auc, average_precision AS target_average_precision
FROM fit_epochs LEFT JOIN oracle ON oracle.fit = fit_epochs.fit AND oracle.epoch IS NOT DISTINCT FROM e.epoch;

CREATE OR REPLACE VIEW store.used_datasets AS
SELECT * FROM store.dataset WHERE current AND key IN (SELECT unnest(datasets) FROM store.planned);

CREATE OR REPLACE VIEW datasets AS
SELECT DISTINCT name, plugin, parameters, mapper, fingerprint, edition, rows_read, rows_kept, attacks,
    published_rows, dropped, repaired, available_samples, available_attack_samples, samples, attack_samples,
    captures, days, byte_layer, recording, synthetic, assume_benign, terms, citation, publisher, subset,
    known_faults
FROM store.used_datasets;

CREATE OR REPLACE VIEW replications AS
SELECT p.suite, p.study, p.scenario, p.source, p.target, p.fold, p.budget, p.split, p.setting, p.method, p.seed,
    e.origin, e.hardware, e.roc_auc, e.average_precision, e.f1_macro, e.recall, e.fpr
FROM store.all_cells p JOIN store.evaluation e ON e.key = p.evaluation
WHERE p.is_listed AND e.status = 'ok' AND (p.rank > 1 OR e.hardware != p.hardware)
QUALIFY row_number() OVER (PARTITION BY p.cell, e.hardware ORDER BY e.arrival) = 1;

CREATE OR REPLACE VIEW scores AS
WITH scored AS (
    SELECT filename, sample, score
    FROM read_parquet(coalesce(getvariable('workspace'), '.') || '/scores/*.parquet', filename = true)
), sampled AS (
    SELECT parse_path(filename)[-2] AS folder, * EXCLUDE (filename)
    FROM read_parquet(coalesce(getvariable('workspace'), '.') || '/samples/*/rows.parquet', filename = true)
), tested AS (
    -- With a join on `filename` itself, DuckDB opens only the files of the cells that a query selects.
    SELECT c.*, d.folder, f.file AS filename
    FROM store.cells c JOIN store.dataset d ON d.key = c.datasets[-1] AND d.current
    JOIN glob(coalesce(getvariable('workspace'), '.') || '/scores/*.parquet') f
        ON parse_filename(f.file, true) = c.evaluation
)
SELECT suite, study, scenario, source, target, fold, budget, split, setting, method, seed,
    "time", "file", "row", score, score >= threshold AS alert, capture, attack, synthetic, cell
FROM tested JOIN scored USING (filename) JOIN sampled USING (folder, sample);

CREATE OR REPLACE VIEW diagnostics AS
SELECT suite, study, scenario, source, target, fold, budget, method, seed, m.panel, m.measure, m.scope,
    m.subject, m.value, m.samples, m.uses_target_labels, synthetic, cell
FROM store.cells JOIN (SELECT key AS cell, unnest(measurements) AS m FROM store.diagnosis) USING (cell);

CREATE OR REPLACE VIEW findings AS
SELECT suite, study, scenario, source, target, fold, budget, method, seed, f.finding, f.uses_target_labels,
    synthetic, cell
FROM store.cells JOIN (SELECT key AS cell, unnest(findings) AS f FROM store.diagnosis) USING (cell);

-- These tables are derived from the results, and are filled again whenever those change.
CREATE OR REPLACE TABLE store.ranking (
    suite VARCHAR, study VARCHAR, scenario VARCHAR, split VARCHAR, setting VARCHAR, budget DOUBLE,
    budget_unit VARCHAR, track VARCHAR, threshold_rule VARCHAR, synthetic BOOLEAN, board VARCHAR,
    metric VARCHAR, method VARCHAR, "position" BIGINT, mean DOUBLE, std DOUBLE, low DOUBLE, high DOUBLE,
    mean_rank DOUBLE, tie_groups VARCHAR, coverage DOUBLE, tasks BIGINT, friedman_p DOUBLE
);
CREATE OR REPLACE VIEW rankings AS SELECT * FROM store.ranking;

CREATE OR REPLACE TABLE store.comparison (
    suite VARCHAR, study VARCHAR, scenario VARCHAR, split VARCHAR, setting VARCHAR, budget DOUBLE,
    budget_unit VARCHAR, track VARCHAR, threshold_rule VARCHAR, synthetic BOOLEAN, board VARCHAR,
    metric VARCHAR, source VARCHAR, target VARCHAR, fold VARCHAR, method VARCHAR, control VARCHAR,
    seeds BIGINT, difference DOUBLE, low DOUBLE, high DOUBLE, std DOUBLE, p DOUBLE, p_holm DOUBLE,
    wilcoxon_p DOUBLE, verdict VARCHAR, seeds_needed BIGINT
);
CREATE OR REPLACE VIEW comparisons AS SELECT * FROM store.comparison;

CREATE OR REPLACE TABLE store.ranking_comparison (
    suite VARCHAR, study VARCHAR, scenario VARCHAR, split VARCHAR, setting VARCHAR, budget DOUBLE,
    budget_unit VARCHAR, track VARCHAR, threshold_rule VARCHAR, synthetic BOOLEAN, board VARCHAR,
    metric VARCHAR, method VARCHAR, control VARCHAR, tasks BIGINT, seeds BIGINT, difference DOUBLE, low DOUBLE,
    high DOUBLE, std DOUBLE, p DOUBLE, p_holm DOUBLE, wilcoxon_p DOUBLE, verdict VARCHAR, seeds_needed BIGINT
);
CREATE OR REPLACE VIEW ranking_comparisons AS SELECT * FROM store.ranking_comparison;

CREATE OR REPLACE TABLE store.drift (
    suite VARCHAR, study VARCHAR, scenario VARCHAR, split VARCHAR, setting VARCHAR, budget DOUBLE,
    budget_unit VARCHAR, track VARCHAR, threshold_rule VARCHAR, synthetic BOOLEAN, board VARCHAR,
    target VARCHAR, method VARCHAR, seed BIGINT, metric VARCHAR, periods BIGINT, aut DOUBLE, worst DOUBLE,
    worst_period VARCHAR, evenly_spaced BOOLEAN
);
CREATE OR REPLACE VIEW temporal_summary AS SELECT * FROM store.drift;

# The Obuchowski-Rockette comparisons, with Hillis's df, in base R. The variance is written in terms of each
# reader's difference, which equals the analysis of variance and also covers incomplete designs.
readings <- read.csv("{{ readings_name }}")
covariance <- "{{ readers.covariance }}"
fixed <- "{{ readers.fixed }}"
case_truth <- readings$truth[match(seq_len(max(readings$case)), readings$case)]
{% include "reader_measures.R" %}

# A column for each reader in `rows`: the measure, and then each case's deviation. The covariance of two
# measures is the dot product of their deviations. A reader needs two cases of each class.
compute_performance <- function(rows, measure, column) {
  cases <- which(case_truth %in% truth_values[[measure]])
  rows <- rows[rows$case %in% cases & !is.na(rows[[column]]), ]
  has_cases <- function(own) min(table(factor(own$truth, truth_values[[measure]]))) > 1
  vapply(Filter(has_cases, split(rows, rows$reader)), function(own) {
    value <- measures[[measure]](own$truth, own[[column]])
    replicates <- compute_replicates(measure, own$truth, own[[column]], match(own$case, cases), length(cases))
    # DeLong's estimator is the jackknife within each class.
    is_delong <- covariance == "delong" && measure == "auc"
    n <- if (is_delong) tabulate(own$truth + 1)[case_truth + 1] else length(cases)
    c(value, (value - replicates) * sqrt(1 - 1 / n))
  }, numeric(1 + length(cases)))
}

# The sum of the means of `groups` of readers, with the terms of its variance. Two groups get Welch's df.
average_readers <- function(groups) {
  counts <- sapply(groups, ncol)
  total <- Reduce(`+`, lapply(groups, rowMeans))
  variances <- sapply(groups, function(group) apply(group, 1, var) / ncol(group))
  between <- sum(variances[1, ])
  unshared <- if (min(counts) > 1) sum(variances[-1, ]) else sum(total[-1]^2)
  df <- if (isTRUE(between > 1e-20)) between^2 / sum(variances[1, ]^2 / (counts - 1)) else sum(counts - 1)
  c(estimate = total[[1]], count = sum(counts), between = between, df = df,
    shared = sum(total[-1]^2) - unshared, unshared = unshared)
}

# Within the readers who have both levels, unless each level has more readers of its own.
compare_levels <- function(earlier, later) {
  paired <- intersect(colnames(earlier), colnames(later))
  own <- lapply(list(later, -earlier), function(level) level[, !colnames(level) %in% paired, drop = FALSE])
  if (length(paired) < min(sapply(own, ncol))) return(average_readers(own))
  average_readers(list(later[, paired, drop = FALSE] - earlier[, paired, drop = FALSE]))
}

# If the same readers have all of three or more `levels`, the pairs share one variance.
compare_pair <- function(levels, pair) {
  terms <- compare_levels(levels[[pair[1]]], levels[[pair[2]]])
  if (length(levels) < 3 || length(unique(lapply(levels, colnames))) > 1) return(terms)
  pooled <- rowMeans(combn(levels, 2, function(two) compare_levels(two[[1]], two[[2]])))
  terms[-1] <- pooled[-1]
  replace(terms, "df", terms[["df"]] * (length(levels) - 1))
}

compare_with_model <- function(level, measure, column) {
  model_column <- paste0("model_", column)
  rows <- readings[readings$level == level & !is.na(readings[[column]] + readings[[model_column]]), ]
  compare_levels(compute_performance(rows, measure, model_column), compute_performance(rows, measure, column))
}

add_reader_row <- function(name, terms, expected) with(as.list(terms), {
  variance <- switch(fixed,
    none = between + max(shared, 0), readers = unshared + max(shared, shared / count), cases = between)
  df <- switch(fixed, none = if (between > 1e-20) df * (variance / between)^2 else Inf, readers = Inf, cases = df)
  add_row(name, c(estimate, sqrt(variance), df), expected, is_exact = TRUE)
})
{% for measure, results in readers.all_comparisons | selectattr("se") | groupby("measure") %}
{% set column = "rating" if measure == "auc" else "decision" %}

by_level <- lapply(split(readings, factor(readings$level, 1:{{ readings.levels | length }})), compute_performance, "{{ measure }}", "{{ column }}")
{% for result in results %}
{% set later = readings.levels.index(result.levels[1]) + 1 %}
add_reader_row({{ (measure ~ ", " ~ format_pair(readers, result)) | quote }},
{% if result in readers.model_comparisons %}
  compare_with_model({{ later }}, "{{ measure }}", "{{ column }}"),
{% else %}
  compare_pair(by_level, c({{ readings.levels.index(result.levels[0]) + 1 }}, {{ later }})),
{% endif %}
  c({{ "%.12g, %.12g" % (result.estimate, result.se) }}, {{ "Inf" if result.df is none else "%.12g" % result.df }}))
{% endfor %}
{% endfor %}

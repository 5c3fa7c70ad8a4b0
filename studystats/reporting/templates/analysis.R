# Repeats the main analyses of study-stats. Run it in this directory: Rscript analysis.R
# It prints each estimate, standard error and df beside study-stats' own, and exits with status 1 if they differ.
report <- NULL

# An iterative fit agrees if its estimate and standard error are within 2% of the standard error. A closed form,
# `is_exact`, must agree to a millionth, in its df too.
add_row <- function(name, actual, expected, is_exact = FALSE) {
  agrees <- max(abs(actual[1:2] - expected[1:2])) <= (if (is_exact) 1e-6 else 0.02) * actual[2] &&
    (!is_exact || isTRUE(all.equal(actual[3], expected[3], tolerance = 1e-6)))
  report <<- rbind(report, data.frame(name, estimate = actual[1], se = actual[2], df = actual[3],
    stats_estimate = expected[1], stats_se = expected[2], stats_df = expected[3], agrees, row.names = NULL))
}
{% if readers %}

{% include "readers.R" %}
{% endif %}
{% if single_models or models %}

# The mixed models are compared with `se_model` and `df_model` in the JSON. The reported intervals and p-values can
# be wider: they allow for unequal variances, and for few participants beside many cases or the reverse.
suppressMessages({library(lmerTest); library(emmeans)})
trials <- read.csv("{{ table_name }}", na.strings = "", colClasses = c(participant = "factor", case = "factor"))
precise <- list(xtol_abs = 1e-10, ftol_abs = 1e-10, xtol_rel = 1e-10, maxeval = 1e5)
control <- lmerControl(optCtrl = precise, check.nobs.vs.nRE = "ignore", check.nobs.vs.nlev = "ignore",
                       check.conv.singular = "ignore")

# The mean of `column`, or its difference between two levels of a factor.
fit_comparison <- function(name, formula, expected, column, factor_name = NULL, levels = NULL) {
  data <- cbind(trials[c("participant", "case")], y = trials[[column]])
  if (!is.null(factor_name)) {
    data$x <- match(trials[[paste0(factor_name, "_level")]], levels) - 1.5
    data$first <- as.numeric(data$x < 0)
    data$second <- as.numeric(data$x > 0)
  }
  # lme4 does not split a factor at ||.
  formula <- gsub("0 + side", "0 + first + second", formula, fixed = TRUE)
  fit <- lmer(as.formula(formula), na.omit(data), control = control)
  add_row(name, tail(coef(summary(fit)), 1)[1:3], expected)
}

# The complete rows of `columns`, of which the first is the outcome. A factor NAME is also coded as NAME_x,
# and a numeric covariate is standardised, without which glmer may not converge.
select_data <- function(columns) {
  data <- cbind(trials[c("participant", "case")], y = trials[[columns[1]]])
  for (column in columns[-1]) {
    level <- trials[[paste0(column, "_level")]]
    data[[column]] <- if (is.null(level)) trials[[column]] else factor(level)
  }
  data <- droplevels(na.omit(data))
  for (column in columns[-1]) {
    if (is.factor(data[[column]])) data[[paste0(column, "_x")]] <- as.integer(data[[column]]) - 1.5
    else data[[column]] <- c(scale(data[[column]]))
  }
  data
}

# The cell means, with the last of `factors` varying fastest. Numeric covariates are at their means;
# by default, emmeans would treat one with two values as a factor.
estimate_cells <- function(fit, factors, data) {
  emmeans(fit, rev(factors), data = data, nesting = NULL, cov.keep = character(),
          lmer.df = "satterthwaite", lmerTest.limit = Inf)
}

add_contrast <- function(name, cells, weights, expected) {
  add_row(name, unlist(summary(contrast(cells, list(weights)))[c("estimate", "SE", "df")]), expected)
}
{% for model in single_models %}
{% set result = model.comparison %}

fit_comparison({{ result.name | quote }},
  {{ result.model | quote }},
  {{ [result.estimate, result.se_model, result.df_model] | vector }}, "{{ model.column }}"
  {%- if model.factor %}, "{{ model.factor }}", {{ model.levels | vector }}{% endif %})
{% endfor %}
{% for model in models %}

data <- select_data(c({% for key in model.variable_keys %}"{{ identifiers[key] }}"{{ ", " if not loop.last }}{% endfor %}))
factors <- c({% for name in model.factors %}"{{ identifiers["factor", name] }}"{{ ", " if not loop.last }}{% endfor %})
fit <- lmer({{ model.formula }}, data, control = control)
cells <- estimate_cells(fit, factors, data)
{% for mean in model.means if mean.se %}
add_contrast({{ ("Mean " ~ model.outcome ~ ": " ~ mean.levels.values() | join(", ")) | quote }},
  cells, {{ list_mean_weights(model, mean.levels) | vector }}, {{ [mean.estimate, mean.se_model, mean.df_model] | vector }})
{% endfor %}
{% for item in model.contrasts if item.comparison.se %}
add_contrast({{ item.comparison.name | quote }},
  cells, {{ item.weights | vector }}, {{ [item.comparison.estimate, item.comparison.se_model, item.comparison.df_model] | vector }})
{% endfor %}
{% if model.logistic_formula %}
fit <- glmer({{ model.logistic_formula }}, data, binomial,
  control = glmerControl("bobyqa", tolPwrss = 1e-10, check.conv.singular = "ignore"))
cells <- estimate_cells(fit, factors, data)
{% for item in model.contrasts if item.comparison.odds_ratio %}
{% set ratio = item.comparison.odds_ratio %}
add_contrast({{ ("Log odds ratio. " ~ item.comparison.name) | quote }},
  cells, {{ item.weights | vector }}, c(log({{ "%.10g" % ratio.estimate }}), {{ "%.10g" % ratio.log_se }}, Inf))
{% endfor %}
{% endif %}
{% endfor %}
{% endif %}

if (is.null(report)) {
  cat("Nothing to check: there is no mixed model and no reader comparison.\n")
  quit()
}
options(width = 250)
print(report, digits = 5, right = FALSE, row.names = FALSE)
cat(sum(report$agrees, na.rm = TRUE), "of", nrow(report), "estimates agree.\n")
quit(status = as.integer(!isTRUE(all(report$agrees))))

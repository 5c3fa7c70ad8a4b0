# The Obuchowski-Rockette analysis of a table with the columns reader, treatment, case, truth and rating, from
# the definitions: the jackknife recomputes each measure without each case, and aov() gives the mean squares.
# Usage: Rscript reader_study.R TABLE THRESHOLD [auc]. It prints JSON, with the seconds after start-up;
# "auc" omits all but the AUC.
arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) < 3) invisible(loadNamespace("psych"))
script <- sub("--file=", "", grep("^--file=", commandArgs(), value = TRUE))
source(file.path(dirname(script), "../../studystats/reporting/templates/reader_measures.R"))
start <- Sys.time()
data <- read.csv(arguments[1])
threshold <- as.numeric(arguments[2])
for (name in c("reader", "treatment", "case")) data[[name]] <- factor(data[[name]])

analyse_measure <- function(name) {
  data$answer <- if (name == "auc") data$rating else data$rating >= threshold
  data <- droplevels(data[data$truth %in% truth_values[[name]], ])
  cells <- split(data, data[c("treatment", "reader")])
  table <- expand.grid(treatment = levels(data$treatment), reader = levels(data$reader))
  table$value <- sapply(cells, function(cell) measures[[name]](cell$truth, cell$answer))
  n <- nlevels(data$case)
  replicates <- sapply(cells, function(cell) {
    compute_replicates(name, cell$truth, cell$answer, as.integer(cell$case), n)
  })
  covariances <- cov(replicates) * (n - 1)^2 / n
  same_level <- outer(table$treatment, table$treatment, "==")
  same_reader <- outer(table$reader, table$reader, "==")
  cov1 <- mean(covariances[!same_level & same_reader])
  shared <- max(mean(covariances[same_level & !same_reader]) - mean(covariances[!same_level & !same_reader]), 0)
  anova <- summary(aov(value ~ treatment + reader, table))[[1]]
  interaction <- anova[["Mean Sq"]][3]
  r <- nlevels(data$reader)
  means <- tapply(table$value, table$treatment, mean)
  list(
    estimate = unname(means[2] - means[1]),
    se = list(
      none = sqrt(2 / r * (interaction + r * shared)),
      readers = sqrt(2 / r * (mean(diag(covariances)) - cov1 + (r - 1) * shared)),
      cases = sqrt(2 / r * interaction)
    ),
    df = anova$Df[3] * (1 + r * shared / interaction)^2
  )
}

is_auc_only <- length(arguments) > 2
results <- sapply(if (is_auc_only) "auc" else names(measures), analyse_measure, simplify = FALSE)
first <- droplevels(data[data$treatment == levels(data$treatment)[1], ])
ratings <- tapply(first$rating, first[c("case", "reader")], mean)
if (!is_auc_only && !anyNA(ratings)) {
  icc <- psych::ICC(ratings, lmer = FALSE)$results[2, ]
  results$icc <- c(icc$ICC, icc$`lower bound`, icc$`upper bound`)
}
results$seconds <- as.numeric(Sys.time() - start, units = "secs")
cat(jsonlite::toJSON(results, auto_unbox = TRUE, digits = 12), "\n")

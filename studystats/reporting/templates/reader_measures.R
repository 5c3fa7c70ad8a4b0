# One reader's measures. `answer` is the rating for the AUC, and otherwise the decision as 0 or 1.
measures <- list(
  auc = function(truth, answer) {
    n <- sum(truth)
    (sum(rank(answer)[truth == 1]) - n * (n + 1) / 2) / (n * sum(1 - truth))
  },
  sensitivity = function(truth, answer) mean(answer[truth == 1]),
  specificity = function(truth, answer) 1 - mean(answer[truth == 0])
)
truth_values <- list(auc = 0:1, sensitivity = 1, specificity = 0)

# The measure without each of the cases 1 to `case_count`, to which `case` maps the answers.
compute_replicates <- function(measure, truth, answer, case, case_count) {
  vapply(seq_len(case_count), function(k) measures[[measure]](truth[case != k], answer[case != k]), 0)
}

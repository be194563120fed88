"""Why some of scikit-learn's own tests fail with xpreg's estimators, by the tests' names."""

KINDS = {
    "expects a warning about one of its solvers": """
        enet_coordinate_descent_raises_convergence lasso_alpha_warning lbfgs_solver_error
        overridden_gram_matrix regularization_limits_ridge_gcv ridge_fit_intercept_sparse_sag
        sparse_enet_coordinate_descent sparse_input_convergence_warning""",
    "expects its solvers' names, iterations or internals": """
        array_api_error_and_warnings_for_solver_parameter lassoCV_does_not_set_precompute n_iter
        ridge_regression warm_start_convergence
        warm_start_convergence_with_regularizer_decrement""",
    "expects input to be refused, which is solved": """
        check_input_false cv_estimators_reject_params_with_no_routing_enabled
        elasticnet_precompute_incorrect_gram raises_value_error_if_positive_and_sparse
        raises_value_error_if_sample_weights_greater_than_1d ridge_fit_intercept_sparse_error
        ridge_positive_error_test""",
    "expects its own wording of an error": """
        enet_l1_ratio enet_nonfinite_params lassocv_alphas_validation ridge_individual_penalties
        ridgecv_alphas_validation ridgecv_alphas_zero""",
    "expects X to be overwritten": """
        enet_copy_X_False_check_input_False inplace_data_preprocessing""",
    "expects the error of a fit that stopped early": """
        1d_multioutput_enet_and_multitask_enet_cv 1d_multioutput_lasso_and_multitask_lasso_cv
        lasso_dual_gap""",
}


def kind_of(test):
    name = test.removeprefix("test_")
    return next((kind for kind, names in KINDS.items() if name in names.split()), None)

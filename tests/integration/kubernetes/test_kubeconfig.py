CARDS = {"backend": "kubernetes", "image": "i", "vendor": "ascend", "resource": "huawei.com/Ascend910B2"}


def test_without_a_usable_kubeconfig_nothing_runs_and_no_credential_is_shown(project):
    project.runner = CARDS
    project.workflow({"unit": {"kind": "command", "command": "true"}})
    project.env.pop("KUBERNETES_SERVICE_HOST", None)
    run = project.accelci("run", env={"KUBECONFIG": "absent"}).expect(3)
    assert "there is no kubeconfig at absent" in run.output
    project.write("broken", "users: [{token: hush-hush")
    run = project.accelci("run", env={"KUBECONFIG": "broken"}).expect(3)
    assert "it is not a kubeconfig" in run.output
    assert "hush" not in run.output

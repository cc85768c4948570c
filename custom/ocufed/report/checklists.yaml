# where: the section that answers the item. if: what the run needs for that. supply: what is still left.
# unless: with this, nothing is left. needs: the item does not apply to a run that lacks this.
tripod-ai:
  title: TRIPOD+AI
  source: TRIPOD+AI (Collins et al., BMJ 2024)
  items:
    "1": {topic: title}
    "2": {topic: abstract, where: abstract, supply: the background and the conclusion}
    "3a": {topic: clinical context}
    "3b": {topic: intended patients and users}
    "3c": {topic: known inequalities in health}
    "4": {topic: aims}
    "5a": {topic: origin of the data}
    "5b": {topic: dates of collection, where: methods, if: dates}
    "6a": {topic: centres and setting, where: methods, supply: each centre's place and kind of care}
    "6b": {topic: who was eligible}
    "6c": {topic: treatments}
    "7": {topic: preparation of the data, where: methods, supply: "the review of quality, and whether it differed between groups"}
    "8a": {topic: the outcome, where: methods, supply: "how and when it was assessed, and why it was chosen"}
    "8b": {topic: who graded, where: methods, if: reference_standard, supply: "their experience, unless it is told there"}
    "8c": {topic: masking of graders}
    "9a": {topic: choice of inputs, where: methods, supply: why photographs alone}
    "9b": {topic: how the inputs were taken}
    "9c": {topic: who took the inputs}
    "10": {topic: reasons for the study's size}
    "11": {topic: missing and omitted data, where: flow}
    "12a": {topic: use and division of the data, where: methods}
    "12b": {topic: handling of the inputs, where: methods}
    "12c": {topic: the model and how it was built, where: methods, if: trained, supply: "why this model, and any tuning outside this run"}
    "12d": {topic: how differences between centres were measured, where: methods, needs: several_sites, if: heterogeneity}
    "12e": {topic: measures of performance, where: methods, supply: why these measures}
    "12f": {topic: updating of the model, where: methods, needs: updated, supply: any updating after this evaluation}
    "12g": {topic: how predictions were computed, where: methods}
    "13": {topic: class imbalance, where: methods, if: trained, supply: the reason for the choice}
    "14": {topic: fairness, where: subgroups, if: subgroups, supply: "what was done about it, and why"}
    "15": {topic: output and thresholds, where: methods, supply: the clinical reason for the threshold}
    "16": {topic: how training and test data differ, where: cohort, if: cohort, supply: differences in setting and eligibility}
    "17": {topic: ethics approval and consent, where: methods, if: ethics_approval, supply: "consent or its waiver, unless it is told there"}
    "18a": {topic: funding}
    "18b": {topic: competing interests}
    "18c": {topic: protocol}
    "18d": {topic: registration}
    "18e": {topic: access to the data}
    "18f": {topic: access to the code, where: methods, supply: where the software can be had}
    "19": {topic: involvement of patients and the public}
    "20a": {topic: flow through the study, where: flow, supply: patients screened before any file was offered}
    "20b": {topic: the participants, where: cohort, if: cohort, supply: "dates, treatments, and whatever the sheets lack"}
    "20c": {topic: test data beside training data, where: cohort, if: external_cohort}
    "21": {topic: numbers in each analysis, where: flow, supply: patients and cases in the training and validation splits, unless: splits}
    "22": {topic: the full model, where: methods, if: trained, supply: "where the model files can be had, and on what terms"}
    "23a": {topic: performance with intervals, where: performance, if: auc}
    "23b": {topic: differences between centres, where: performance, needs: several_sites, if: heterogeneity}
    "24": {topic: results of updating, where: performance, needs: updated, if: auc}
    "25": {topic: interpretation}
    "26": {topic: limitations}
    "27a": {topic: poor inputs in practice}
    "27b": {topic: what users must do and know}
    "27c": {topic: next steps}
stard-ai:
  title: STARD-AI
  source: STARD-AI (Sounderajah et al., Nature Medicine 2025)
  items:
    "1": {topic: title}
    "2": {topic: abstract, where: abstract, supply: the background and the conclusion}
    "3": {topic: background and intended use}
    "4": {topic: aims}
    "5": {topic: prospective or retrospective}
    "6": {topic: ethics approval, where: methods, if: ethics_approval}
    "7": {topic: who and what was eligible, where: flow, supply: "the criteria for patients, in their order"}
    "8": {topic: how patients were found}
    "9": {topic: places and dates, where: methods, if: dates, supply: each centre's place and kind of care}
    "10": {topic: how the series was drawn}
    "11": {topic: origin of the data}
    "12": {topic: who labelled, where: methods, if: reference_standard, supply: "their experience, unless it is told there"}
    "13": {topic: cameras and software, where: methods, supply: each camera's maker and model}
    "14": {topic: taking and preparing the images, where: methods, supply: how they were taken}
    "15a": {topic: the model, where: methods, if: trained}
    "15b": {topic: how the model was made, where: methods, if: trained, supply: any tuning outside this run}
    "15c": {topic: the model's threshold, where: methods, supply: the clinical reason for it}
    "15d": {topic: who is to use it}
    "16a": {topic: the reference standard, where: methods, if: reference_standard}
    "16b": {topic: why that standard}
    "16c": {topic: what counts as disease, where: methods, supply: "why, and whether it was fixed beforehand"}
    "17a": {topic: what the model was shown, where: methods, supply: that it saw photographs alone}
    "17b": {topic: masking of graders}
    "18": {topic: statistics, where: methods}
    "19": {topic: ungradable photographs, where: flow, supply: what becomes of them in practice}
    "20": {topic: missing data, where: flow}
    "21": {topic: analyses of variation, where: methods, if: heterogeneity, supply: which were planned beforehand}
    "22": {topic: planned size}
    "23": {topic: errors and fairness, where: subgroups, if: subgroups, supply: a reading of the errors on each site's own page}
    "24": {topic: flow through the study, where: flow, supply: patients screened before any file was offered}
    "25": {topic: the patients of each split, where: flow, if: splits, supply: "age, sex and camera by split"}
    "26a": {topic: severity among the cases, where: cohort, if: severity}
    "26b": {topic: other diagnoses among the rest}
    "27": {topic: time between photograph and label}
    "28": {topic: likeness to the intended patients}
    "29": {topic: how external data differ, where: cohort, needs: external_sites, if: external_cohort, supply: differences in setting}
    "30": {topic: answers against labels, where: confusion, if: counts}
    "31": {topic: accuracy with intervals, where: performance, if: decisions}
    "32": {topic: harms}
    "33": {topic: limitations}
    "34": {topic: meaning for practice}
    "35": {topic: ethics and fairness of its use}
    "36": {topic: registration}
    "37": {topic: protocol}
    "38": {topic: funding}
    "39": {topic: commercial interests}
    "40a": {topic: access to data and code}
    "40b": {topic: whether outputs can be audited}
claim:
  title: CLAIM
  source: CLAIM's 2024 update
  items:
    "1": {topic: title}
    "2": {topic: abstract, where: abstract, supply: the background and the conclusion}
    "3": {topic: background and intended use}
    "4": {topic: aims}
    "5": {topic: prospective or retrospective}
    "6": {topic: purpose of the study}
    "7": {topic: origin of the data}
    "8": {topic: who was eligible}
    "9": {topic: preparation of the images, where: methods}
    "10": {topic: parts of the data that were used, where: methods}
    "11": {topic: removal of identifiers, where: traffic, supply: how each site de-identified its own copies}
    "12": {topic: missing data, where: flow}
    "13": {topic: how the images were taken}
    "14": {topic: the reference standard, where: methods, supply: how the labels were obtained, unless: reference_standard}
    "15": {topic: why that standard}
    "16": {topic: who labelled, where: methods, if: reference_standard, supply: "their experience and tools, unless they are told there"}
    "17": {topic: labelling of the test set}
    "18": {topic: agreement between graders, where: compared, if: graders, supply: how disagreements were settled}
    "19": {topic: assignment to splits, where: methods}
    "20": {topic: splits disjoint by patient, where: methods, if: patient_ids}
    "21": {topic: planned size}
    "22": {topic: the model, where: methods, if: trained}
    "23": {topic: software, where: methods}
    "24": {topic: starting weights, where: methods, if: trained}
    "25": {topic: training, where: methods, if: trained, supply: any tuning outside this run}
    "26": {topic: choice of the final model, where: methods, if: trained, supply: "which arm is put forward, and why", unless: primary}
    "27": {topic: ensembles, where: methods, needs: ensemble}
    "28": {topic: measures of performance, where: methods}
    "29": {topic: tests and intervals, where: methods}
    "30": {topic: robustness, where: subgroups, if: subgroups, supply: "other analyses, such as further seeds"}
    "31": {topic: explanation (each site's own page has attention maps)}
    "32": {topic: internal testing, where: performance, if: internal}
    "33": {topic: external testing, where: performance, if: external}
    "34": {topic: registration}
    "35": {topic: numbers included and excluded, where: flow}
    "36": {topic: the cases in each split, where: cohort, if: characteristics, supply: the same by split}
    "37": {topic: performance with its uncertainty, where: performance, if: auc}
    "38": {topic: diagnostic accuracy with its precision, where: performance, if: decisions}
    "39": {topic: analysis of errors, where: confusion, if: counts, supply: a reading of the errors on each site's own page}
    "40": {topic: limitations}
    "41": {topic: meaning for practice}
    "42": {topic: protocol and technical detail, where: methods, supply: the clinical protocol}
    "43": {topic: "access to software, model and data"}
    "44": {topic: funding}

"""`path("webhooks/", include("celery_webhook_batch.contrib.django.portal.urls"))`"""

from django.urls import path

from . import access, endpoint_views, event_views, reference_views

app_name = "webhook_portal"
urlpatterns = [
    path("", endpoint_views.home, name="home"),
    path("enter/", access.enter, name="enter"),
    path("leave/", access.leave, name="leave"),
    path("portal.css", reference_views.stylesheet, name="stylesheet"),
    path("event-types/", reference_views.catalogue, name="catalogue"),
    path("verifying/", reference_views.verifying, name="verifying"),
    path("endpoints/new/", endpoint_views.edit, name="add"),
    path("endpoints/<slug:app_id>/", endpoint_views.detail, name="endpoint"),
    path("endpoints/<slug:app_id>/edit/", endpoint_views.edit, name="edit"),
    path("endpoints/<slug:app_id>/secret/", endpoint_views.secret, name="secret"),
    path("endpoints/<slug:app_id>/test/", endpoint_views.send_test, name="test"),
    path("endpoints/<slug:app_id>/recover/", endpoint_views.recover, name="recover"),
    path("endpoints/<slug:app_id>/delete/", endpoint_views.delete, name="delete"),
    path("endpoints/<slug:app_id>/do/<slug:name>/", endpoint_views.act, name="act"),
    path("events/", event_views.search, name="events"),
    path("events/<slug:event_id>/", event_views.detail, name="event"),
    path("events/<slug:event_id>/send/<slug:app_id>/", event_views.send_again, name="send-again"),
]
